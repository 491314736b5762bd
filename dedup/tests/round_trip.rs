//! Images give back what they were given.

use fcfaas_dedup::{Image, PageIndex, Pages, Zeros};

#[test]
fn pages_survive_a_trip_through_bytes() {
    let mut pages = Pages::with_indexes([9, 3, 4].map(PageIndex).to_vec());
    pages.runs_mut().for_each(|(_, run)| run.fill(7));
    let bytes = Image::encode(&pages, &Zeros, None).to_bytes();
    let image = Image::from_bytes(&bytes, None).unwrap();
    assert_eq!(image.decode(&Zeros), Ok(pages));
}
