//! The Azure Functions 2019 trace: its own files, or a sample with shorter names.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::table::{Row, Table};

/// The percentiles of duration that the trace gives.
pub(super) const PERCENTILES: [u8; 7] = [0, 1, 25, 50, 75, 99, 100];
/// The columns of invocations that are not minutes.
const LABELS: [&str; 4] = ["HashOwner", "HashApp", "HashFunction", "Trigger"];
const MOST_MILLISECONDS: f64 = 1e9;
const MOST_MEGABYTES: f64 = 1e6;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Function {
    pub is_timer: bool,
    /// Each minute with requests, counted from the start of the slice, and its number of requests.
    pub requests: Vec<(u32, u32)>,
    /// The handler's duration at each of [`PERCENTILES`], in milliseconds.
    pub durations: [f64; 7],
    pub memory_mib: f64,
}

impl Function {
    pub fn request_count(&self) -> u64 {
        self.requests.iter().map(|it| u64::from(it.1)).sum()
    }
}

#[derive(Debug)]
pub(super) struct Trace {
    /// The functions that are called within the slice.
    pub functions: Vec<Function>,
    pub minutes: u32,
    /// The number of functions that are called, but whose duration or memory was not recorded.
    pub incomplete: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Slice {
    pub day: u8,
    pub skip_minutes: usize,
    pub minutes: usize,
}

/// An application and a function. The function is empty in a figure for the whole application.
type Key = (String, String);

impl Trace {
    pub fn read(folder: &Path, slice: Slice) -> Result<Self> {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let open = |short, original| {
            let original = format!("{original}.anon.d{:02}.csv", slice.day);
            Table::open(folder, [short, &original])
        };
        let invocations = open("invocations.csv", "invocations_per_function_md")?;
        let durations = read_durations(open("durations.csv", "function_durations_percentiles")?)?;
        let memory = read_memory(open("memory.csv", "app_memory_percentiles")?)?;

        let key = key_columns(&invocations)?;
        let trigger = invocations.find("Trigger");
        let minutes = minute_columns(&invocations, slice)?;
        let mut called = Vec::new();
        let mut functions_in_app = HashMap::<String, f64>::new();
        invocations.for_each(|row| {
            let key = key_of(&row, key);
            *functions_in_app.entry(key.0.clone()).or_default() += 1.0;
            let mut requests = Vec::new();
            for (minute, &column) in (0..).zip(&minutes) {
                let count = row.parse(column, "a whole number of requests", |_| true)?;
                requests.extend((count > 0).then_some((minute, count)));
            }
            let is_timer = trigger.is_some_and(|it| row.text(it).eq_ignore_ascii_case("timer"));
            called.extend((!requests.is_empty()).then_some((key, is_timer, requests)));
            Ok(())
        })?;
        ensure!(
            !called.is_empty(),
            "the trace has no requests in those minutes"
        );

        let called_count = called.len();
        let complete = |(key, is_timer, requests): (Key, _, _)| {
            let share_of_app = || {
                let of_app = memory.get(&(key.0.clone(), String::new()))?;
                Some(of_app / functions_in_app[&key.0])
            };
            Some(Function {
                is_timer,
                requests,
                durations: *durations.get(&key)?,
                memory_mib: memory.get(&key).copied().or_else(share_of_app)?,
            })
        };
        let functions: Vec<_> = called.into_iter().filter_map(complete).collect();
        ensure!(
            !functions.is_empty(),
            "no function that is called has both a duration and a memory size; \
             the three files must agree on HashApp and HashFunction"
        );
        Ok(Self {
            incomplete: called_count - functions.len(),
            minutes: minutes.len().try_into()?,
            functions,
        })
    }

    pub fn sample(&mut self, count: usize, seed: u64) {
        if self.functions.len() > count {
            fastrand::Rng::with_seed(seed).shuffle(&mut self.functions);
            self.functions.truncate(count);
        }
    }
}

fn key_columns(table: &Table) -> Result<(usize, Option<usize>)> {
    let app = table.column("HashApp")?;
    Ok((app, Some(table.column("HashFunction")?)))
}

fn key_of(row: &Row, (app, function): (usize, Option<usize>)) -> Key {
    let function = function.map_or("", |column| row.text(column));
    (row.text(app).to_owned(), function.to_owned())
}

fn minute_columns(table: &Table, slice: Slice) -> Result<Vec<usize>> {
    let path = table.path.display();
    let labels = LABELS.map(|name| table.find(name));
    let mut minutes: Vec<(u64, usize)> = Vec::new();
    for (column, head) in table.heads.iter().enumerate() {
        if !labels.contains(&Some(column)) {
            let minute: u32 = head.parse().ok().with_context(|| {
                let column = column + 1;
                format!("{path}: column {column} is named {head:?}, not by a minute such as 1")
            })?;
            minutes.push((minute.into(), column));
        }
    }
    minutes.sort_unstable();
    minutes.first().with_context(|| {
        format!("{path} has no columns of minutes, which are named 1, 2, 3 and so on")
    })?;
    for pair in minutes.windows(2) {
        let (minute, next) = (pair[0].0, pair[1].0);
        ensure!(
            next == minute + 1,
            "{path}: minute {minute} is followed by {next}; each needs one column"
        );
    }
    let count = minutes.len();
    ensure!(
        slice.skip_minutes < count,
        "{path} has only {count} minutes; lower --skip-minutes"
    );
    let chosen = minutes.iter().skip(slice.skip_minutes).take(slice.minutes);
    Ok(chosen.map(|&(_, column)| column).collect())
}

fn read_durations(table: Table) -> Result<HashMap<Key, [f64; 7]>> {
    let key = key_columns(&table)?;
    let columns = PERCENTILES.map(|it| table.column(&format!("percentile_Average_{it}")));
    let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
    let mut found = HashMap::new();
    table.for_each(|row| {
        let mut durations = [0.0; 7];
        for (duration, &column) in durations.iter_mut().zip(&columns) {
            let is_valid = |it: &f64| it.abs() <= MOST_MILLISECONDS;
            *duration = row.parse(column, "milliseconds, such as 12.5", is_valid)?;
        }
        // A negative time is a recording error, so the row is ignored.
        if durations.iter().all(|&it| it >= 0.0) {
            ensure!(
                durations.is_sorted(),
                "its percentiles do not rise: {durations:?}"
            );
            found.insert(key_of(&row, key), durations);
        }
        Ok(())
    })?;
    Ok(found)
}

fn read_memory(table: Table) -> Result<HashMap<Key, f64>> {
    let key = (table.column("HashApp")?, table.find("HashFunction"));
    let column = table.column("AverageAllocatedMb")?;
    let mut found = HashMap::new();
    table.for_each(|row| {
        let is_valid = |it: &f64| (0.0..=MOST_MEGABYTES).contains(it);
        let memory = row.parse(column, "megabytes, such as 96.5", is_valid)?;
        found.insert(key_of(&row, key), memory);
        Ok(())
    })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const INVOCATIONS: &str = "HashOwner,HashApp,HashFunction,Trigger,1,2,3\n\
        o,a,f,timer,1,0,2\no,a,g,http,0,5,0\no,b,unrecorded,http,1,1,1\n";
    const DURATIONS: &str = "HashApp,HashFunction,percentile_Average_0,percentile_Average_1,\
        percentile_Average_25,percentile_Average_50,percentile_Average_75,percentile_Average_99,\
        percentile_Average_100\na,f,1,2,3,4,5,6,7\na,g,9,9,9,9,9,9,9\n";
    const MEMORY: &str = "HashOwner,HashApp,AverageAllocatedMb\no,a,100\n";

    fn read(texts: [&str; 3], skip_minutes: usize) -> Result<Trace> {
        let folder = tempfile::tempdir().unwrap();
        let names = [
            "invocations_per_function_md.anon.d02.csv",
            "function_durations_percentiles.anon.d02.csv",
            "memory.csv",
        ];
        for (name, text) in names.iter().zip(texts) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let slice = Slice {
            day: 2,
            skip_minutes,
            minutes: usize::MAX,
        };
        Trace::read(folder.path(), slice)
    }

    #[test]
    fn functions_share_their_application_s_memory_and_the_unrecorded_are_counted() {
        let trace = read([INVOCATIONS, DURATIONS, MEMORY], 0).unwrap();
        assert_eq!(
            (trace.functions.len(), trace.minutes, trace.incomplete),
            (2, 3, 1)
        );
        let expected = Function {
            is_timer: true,
            requests: vec![(0, 1), (2, 2)],
            durations: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0],
            memory_mib: 50.0,
        };
        assert_eq!(trace.functions[0], expected);
    }

    #[test]
    fn a_slice_of_a_spreadsheet_s_export_is_read() {
        let memory = "\u{feff}hashfunction, HashApp ,AverageAllocatedMb\r\n,,\r\n\"f\",a,7.5\r\n";
        let trace = read([INVOCATIONS, DURATIONS, memory], 2).unwrap();
        assert_eq!(trace.functions[0].requests, [(0, 2)]);
        assert_eq!(trace.functions[0].memory_mib, 7.5);
    }

    #[test]
    fn bad_input_is_explained() {
        let cases = [
            (
                0,
                "0,5,0",
                "0,-5,0",
                "line 3: column 2 has \"-5\", not a whole number",
            ),
            (0, ",1,2,3", ",1,2,4", "minute 2 is followed by 4"),
            (0, ",1,2,3", ",n/a,2,3", "column 5 is named \"n/a\""),
            (0, "0,5,0", "0,5", "line: 3"),
            (0, ",", ";", "has no column HashApp"),
            (1, "6,7", "7,6", "line 2: its percentiles do not rise"),
            (1, "6,7", "6,NaN", "has \"NaN\", not milliseconds"),
            (2, "100", "\"1,5\"", "has \"1,5\", not megabytes"),
            (2, "o,a", "o,z", "must agree on HashApp"),
        ];
        for (file, good, bad, expected) in cases {
            let mut texts = [INVOCATIONS, DURATIONS, MEMORY];
            let damaged = texts[file].replace(good, bad);
            texts[file] = &damaged;
            let message = format!("{:#}", read(texts, 0).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }
}
