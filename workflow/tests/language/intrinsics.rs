//! The intrinsic functions.

use crate::definitions::computing;
use crate::fake::run;
use crate::table::check;

#[test]
fn functions_give_their_results() {
    let input = r#"{"l":[1,2,2,3],"o":{"a":1,"b":{"c":2}},"p":{"b":[true]},"t":"<{}>"}"#;
    check(
        input,
        |call| computing(&format!("States.{call}")),
        r#"
        Array() => []
        Array('a,b', -1.5, null, true, $.l[0], States.Array(2)) => ["a,b",-1.5,null,true,1,[2]]
        ArrayContains($.l, 3) => true
        ArrayContains($.l, '3') => false
        ArrayGetItem($.l, 3) => 3
        ArrayGetItem($.l, 4) => !States.Runtime
        ArrayLength($.l) => 4
        ArrayLength($.o) => !States.Runtime
        ArrayPartition($.l, 3) => [[1,2,2],[3]]
        ArrayPartition($.l, 0) => !States.Runtime
        ArrayRange(1, 8, 3) => [1,4,7]
        ArrayRange(2, -2, -2) => [2,0,-2]
        ArrayRange(1, 2, 0) => !States.Runtime
        ArrayUnique($.l) => [1,2,3]
        ArrayUnique(States.Array($.o, $.p, $.o)) => [{"a":1,"b":{"c":2}},{"b":[true]}]
        Base64Encode('né') => "bsOp"
        Base64Decode('bsOp') => "né"
        Base64Decode('?') => !States.Runtime
        Format('{} and {}', 'x', null) => "x and null"
        Format('it\'s \{\} \\{}', 1) => "it's {} \\1"
        Format($.t, $.l) => "<[1, 2, 2, 3]>"
        Format('{}') => !States.Runtime
        Format('', 1) => !States.Runtime
        Hash('abc', 'MD5') => "900150983cd24fb0d6963f7d28e17f72"
        Hash('abc', 'SHA-1') => "a9993e364706816aba3e25717850c26c9cd0d89d"
        Hash('abc', 'SHA-256') => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        Hash('abc', 'CRC') => !States.Runtime
        JsonMerge($.o, $.p, false) => {"a":1,"b":[true]}
        JsonMerge($.o, $.p, true) => !States.Runtime
        JsonToString($.p) => "{\"b\":[true]}"
        StringToJson(' [1, {"a": null}]') => [1,{"a":null}]
        StringToJson('[') => !States.Runtime
        MathAdd(5, -7) => -2
        MathAdd(1.5, 1.4) => 3
        MathAdd(9223372036854775807, 1) => !States.Runtime
        MathRandom(4, 5) => 4
        MathRandom(5, 4) => !States.Runtime
        StringSplit('a-b,,c', ',-') => ["a","b","c"]
        Array($.none) => !States.Runtime
        Nothing() => refused S0 Parameters.it.$
        MathAdd(1) => refused S0 Parameters.it.$
        Array(1,) => refused S0 Parameters.it.$
        Array('\x') => refused S0 Parameters.it.$
    "#,
    );
}

#[test]
fn only_a_seed_repeats_a_random_value() {
    let distinct = |call: &str| {
        let twice = format!("States.ArrayLength(States.ArrayUnique(States.Array({call}, {call})))");
        run(&computing(&twice), "{}").0
    };
    assert_eq!(distinct("States.UUID()"), "2");
    assert_eq!(distinct("States.MathRandom(0, 1000000000)"), "2");
    assert_eq!(distinct("States.MathRandom(0, 1000000000, 8)"), "1");
}

#[test]
fn a_uuid_is_of_version_4() {
    let output = run(&computing("States.UUID()"), "{}").0;
    let uuid = uuid::Uuid::parse_str(output.trim_matches('"')).unwrap();
    assert_eq!(uuid.get_version_num(), 4);
}
