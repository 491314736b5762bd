//! Generated Python functions, each with its own code, imports and data.

use std::ops::RangeInclusive;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::package;
use crate::rig::Call;

const LIBRARY_COUNT: RangeInclusive<usize> = 2..=6;
const STEP_COUNT: RangeInclusive<usize> = 10..=60;
const RECORD_COUNT: RangeInclusive<usize> = 100..=2000;
const MODULUS: u64 = (1 << 31) - 1;

/// A module's name, a Python expression that uses it, and that expression's value.
type Library = (&'static str, &'static str, u64);

#[rustfmt::skip]
const LIBRARIES: &[Library] = &[
    ("argparse", "argparse.Namespace(size=7).size", 7),
    ("ast", "ast.literal_eval('[4, 9]')[1]", 9),
    ("base64", "len(base64.b64encode(b'abcdef'))", 8),
    ("bisect", "bisect.bisect([1, 3, 5], 4)", 2),
    ("bz2", "len(bz2.decompress(bz2.compress(b'abc', 1)))", 3),
    ("calendar", "calendar.monthrange(2024, 2)[1]", 29),
    ("configparser", "len(configparser.ConfigParser({'a': '1'}).defaults())", 1),
    ("csv", "len(next(csv.reader(['a,b,c'])))", 3),
    ("dataclasses", "dataclasses.make_dataclass('Box', ['side'])(6).side", 6),
    ("datetime", "datetime.date(2024, 3, 1).timetuple().tm_yday", 61),
    ("decimal", "int(decimal.Decimal('2.50') * 4)", 10),
    ("difflib", "difflib.SequenceMatcher(None, 'abcd', 'bcde').find_longest_match().size", 3),
    ("email.parser", "len(email.parser.Parser().parsestr('To: a\\n\\nb'))", 1),
    ("fractions", "fractions.Fraction(6, 8).denominator", 4),
    ("gzip", "len(gzip.decompress(gzip.compress(b'abcd')))", 4),
    ("hashlib", "hashlib.sha256(b'abc').digest()[0]", 186),
    ("heapq", "heapq.nsmallest(2, [8, 3, 5])[1]", 5),
    ("hmac", "len(hmac.digest(b'key', b'text', 'sha1'))", 20),
    ("html", "len(html.escape('<'))", 4),
    ("http.cookies", "int(http.cookies.SimpleCookie('n=12')['n'].value)", 12),
    ("ipaddress", "ipaddress.ip_network('192.0.2.0/28').num_addresses", 16),
    ("logging", "logging.getLogger('app').getChild('db').name.count('.')", 1),
    ("pathlib", "len(pathlib.PurePath('a/b/c.txt').parts)", 3),
    ("pickle", "pickle.loads(pickle.dumps({'n': 11}))['n']", 11),
    ("pprint", "len(pprint.pformat([1, 2]))", 6),
    ("shlex", "len(shlex.split('a \"b c\" d'))", 3),
    ("sqlite3", "sqlite3.connect(':memory:').execute('select 6 * 7').fetchone()[0]", 42),
    ("statistics", "statistics.median([1, 13, 20])", 13),
    ("string", "len(string.Template('$a!').substitute(a='hi'))", 3),
    ("struct", "struct.calcsize('<IHQ')", 14),
    ("textwrap", "len(textwrap.wrap('one two three', 5))", 3),
    ("tomllib", "tomllib.loads('n = 17')['n']", 17),
    ("unicodedata", "len(unicodedata.name('a'))", 20),
    ("urllib.parse", "urllib.parse.urlsplit('//localhost:81/').port", 81),
    ("uuid", "uuid.uuid5(uuid.NAMESPACE_DNS, 'a').version", 5),
    ("xml.etree.ElementTree", "len(xml.etree.ElementTree.fromstring('<a><b/><b/></a>'))", 2),
];

/// A Python expression of `value`, `cents` and `constant`, and a Rust function that equals it.
type Formula = (&'static str, fn(u64, u64, u64) -> u64);

const FORMULAS: &[Formula] = &[
    ("value * constant + cents", |v, c, k| v * k + c),
    ("(value ^ constant) + cents * 31", |v, c, k| {
        (v ^ k) + c * 31
    }),
    (
        "value + sum(cents * n for n in range(constant % 9))",
        |v, c, k| v + (0..k % 9).map(|n| c * n).sum::<u64>(),
    ),
    (
        "value * 3 + (constant if cents % 2 else cents)",
        |v, c, k| v * 3 + if c % 2 == 1 { k } else { c },
    ),
    ("value + max(cents, constant % 1000) ** 2", |v, c, k| {
        v + c.max(k % 1000).pow(2)
    }),
];

struct Step {
    name: String,
    formula: Formula,
    constant: u64,
}

struct Record {
    title: String,
    cents: u64,
}

/// A generated function. It passes a value through its steps, each of which looks up a record.
pub(crate) struct Generated {
    pub name: String,
    libraries: Vec<Library>,
    steps: Vec<Step>,
    records: Vec<Record>,
}

impl Generated {
    /// Generates a program that depends only on `number`.
    pub fn new(number: u32) -> Self {
        let rng = &mut Rng::with_seed(number.into());
        let [libraries, steps, records] =
            [LIBRARY_COUNT, STEP_COUNT, RECORD_COUNT].map(|count| rng.usize(count));
        let step = |index| Step {
            name: format!("{}_{index}", word(rng)),
            formula: FORMULAS[rng.usize(..FORMULAS.len())],
            constant: rng.u64(2..MODULUS),
        };
        let steps = (0..steps).map(step).collect();
        let record = |_| Record {
            title: [word(rng), word(rng), word(rng)].join(" "),
            cents: rng.u64(..100_000),
        };
        Self {
            name: format!("generated-{number}"),
            records: (0..records).map(record).collect(),
            libraries: rng.choose_multiple(LIBRARIES.iter().copied(), libraries),
            steps,
        }
    }

    pub fn zip(&self) -> Result<Vec<u8>> {
        let (code, data) = (self.code(), self.data());
        package::zip(&[("app.py", &code), ("records.json", &data)], None)
    }

    /// Makes a request, and computes its answer independently so that the guest's can be checked.
    pub fn call(&self, seed: u64) -> Call {
        let start = seed + self.libraries.iter().map(|it| it.2).sum::<u64>();
        let answer = self.steps.iter().fold(start, |value, step| {
            // The value is below the modulus, so it fits in `usize`.
            let index = usize::try_from(value).unwrap_or_default() % self.records.len();
            let Record { title, cents } = &self.records[index];
            (step.formula.1(value, *cents, step.constant) + title.len() as u64) % MODULUS
        });
        Call {
            function: self.name.clone(),
            event: json!({"seed": seed}),
            answer,
        }
    }

    fn data(&self) -> String {
        let record = |it: &Record| json!({"title": it.title, "cents": it.cents});
        json!(self.records.iter().map(record).collect::<Vec<_>>()).to_string()
    }

    fn code(&self) -> String {
        let mut lines = vec!["import json, os".to_owned()];
        lines.extend(self.libraries.iter().map(|it| format!("import {}", it.0)));
        lines.extend([
            "with open(os.path.join(os.path.dirname(__file__), 'records.json')) as file:".into(),
            "    RECORDS = json.load(file)".into(),
        ]);
        for step in &self.steps {
            let (python, _) = step.formula;
            let formula = python.replace("constant", &step.constant.to_string());
            lines.extend([
                format!("def {}(value):", step.name),
                "    record = RECORDS[value % len(RECORDS)]".into(),
                "    cents = record['cents']".into(),
                format!("    return (({formula}) + len(record['title'])) % {MODULUS}"),
            ]);
        }
        lines.push("def handler(event, context):\n    value = event['seed']".into());
        let uses = self.libraries.iter();
        lines.extend(uses.map(|it| format!("    value += {}", it.1)));
        let calls = self.steps.iter();
        lines.extend(calls.map(|it| format!("    value = {}(value)", it.name)));
        lines.push("    return value\n".into());
        lines.join("\n")
    }
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..10)).map(|_| rng.lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn programs_are_repeatable_and_differ_in_code_data_and_answer() {
        assert_eq!(Generated::new(7).code(), Generated::new(7).code());
        let programs: Vec<_> = (0..20).map(Generated::new).collect();
        let parts: [fn(&Generated) -> String; 3] = [Generated::code, Generated::data, |it| {
            it.call(1).answer.to_string()
        }];
        for part in parts {
            assert_eq!(programs.iter().map(part).collect::<HashSet<_>>().len(), 20);
        }
    }

    #[test]
    fn python_gives_the_answer_that_is_expected() {
        let program = Generated::new(3);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("app.py"), program.code()).unwrap();
        fs::write(folder.path().join("records.json"), program.data()).unwrap();
        let output = Command::new("python3")
            .args(["-c", "import app; print(app.handler({'seed': 5}, None))"])
            .current_dir(&folder)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert_eq!(
            printed.trim(),
            program.call(5).answer.to_string(),
            "{output:?}"
        );
    }
}
