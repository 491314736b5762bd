//! JSONata, with AWS's additions.

use serde_json::json;

use crate::definitions::{chain, in_jsonata, machine, querying};
use crate::fake::{Fake, cause, describe, execution, payload};
use crate::table::check;

const ORDER: &str = r#"{"lines":[{"sku":"a","n":2},{"sku":"b","n":5},{"sku":"a","n":1}],"id":12345678901234567890}"#;

#[test]
fn expressions_see_the_state() {
    check(
        ORDER,
        querying,
        r#"
        $states.input.id => 12345678901234567890
        $states.input.lines.sku => ["a","b","a"]
        $states.input.lines[n > 2].sku => "b"
        $states.input.lines[n > 2].sku[] => ["b"]
        $states.input.lines^(>n).n => [5,2,1]
        $states.input.lines{sku: $sum(n)} => {"a":3,"b":5}
        $states.input.lines#$i.($i & sku) => ["0a","1b","2a"]
        $states.input.lines[0] ~> |$|{'n': 0}, 'sku'| => {"n":0}
        $states.context.Execution.Name & 7 / 2 => "run3.5"
        $states.input.(lines.(sku)).%.n => [2,5,1]
        $count($reduce([1..1200], function($all, $n) { $append($all, $pad('', 1000)) }, [])) => 1200
        $keys($states) => ["context","input"]
        {'a': $states.input.none, 'b': 1} => {"b":1}
        ($f := function($n, $sum) { $n = 0 ? $sum : $f($n - 1, $sum + $n) }; $f(5000, 0)) => 12502500
        ($f := function($n) { $n = 0 ? 'end' : ($g := function() { 1 }; $f($n - $g())) }; $f(6000)) => "end"
        $states.input.none => !States.QueryEvaluationError
        1 + 'a' => !States.QueryEvaluationError
        $string => !States.QueryEvaluationError
        $error('no') => !States.QueryEvaluationError
        1 + => refused S0 Output
        $.lines => refused S0 Output
        $states.result => refused S0 Output
        $states.errorOutput => refused S0 Output
        $eval('1') => refused S0 Output
    "#,
    );
}

#[test]
fn aws_adds_functions() {
    check(
        "{}",
        querying,
        r#"
        $partition([1, 2, 3], 2) => [[1,2],[3]]
        $partition([1], -1) => !States.QueryEvaluationError
        $range(0, 10, 5) => [0,5,10]
        $range(3, 1, -1) => [3,2,1]
        $hash('abc', 'MD5') => "900150983cd24fb0d6963f7d28e17f72"
        $substring($hash('abc', 'SHA-384'), 0, 8) & $substring($hash('abc', 'SHA-512'), 0, 8) => "cb00753fddaf35a1"
        $hash('abc', 'CRC') => !States.QueryEvaluationError
        $parse('{"a": [1]}').a => [1]
        $parse('{') => !States.QueryEvaluationError
        $uuid() = $uuid() => false
        $random() = $random() => false
        $random(3) = $random(3) => true
        $sort($shuffle([1, 2, 3])) => [1,2,3]
        $now() => "2030-01-01T00:00:00.000Z"
        $millis() => 1893456000000
    "#,
    );
}

#[test]
fn guarded_functions_work_as_their_originals() {
    check(
        ORDER,
        querying,
        r#"
        $pad('a', -3, '.') => "..a"
        $states.input.lines.sku.$pad(2) => ["a ","b ","a "]
        'a,b' ~> $split(',') ~> $join('+') => "a+b"
        $split('a1b', /\d/) => ["a","b"]
        $replace('ab', /(a)/, '$1$1') => "aab"
        $replace('ab', /b/, function($m) { $uppercase($m.match) }) => "aB"
        $match('xab', /a(b)/) => {"match":"ab","index":1,"groups":["b"]}
        $formatInteger(14, 'I') => "XIV"
        $fromMillis(0, '[Y]') & $now('[Y]') => "19702030"
        $distinct([1, '1', {'a': 1, 'b': 2}, 1, {'b': 2, 'a': 1}]) => [1,"1",{"a":1,"b":2}]
        $distinct($states.input.lines[n < 5].sku) => "a"
        $distinct(['a', 'a']) => ["a"]
        $count($distinct([1..100000])) => 100000
        ($pad := function($s) { $s & '!' }; $pad('a')) => "a!"
    "#,
    );
}

#[test]
fn fields_hold_expressions_at_any_depth() {
    check(
        "4",
        |states| in_jsonata(chain(states)),
        r#"
        "Output":{"a":["{% $states.input + 1 %}"," {% 1 %}"]} => {"a":[5," {% 1 %}"]}
        "Output":{"a.$":"$.b"} => {"a.$":"$.b"}
        "Output":null => null
        "Type":"Succeed","Output":"{% -$states.input %}" => -4
        "Type":"Fail","Error":"{% 'E' & $states.input %}" => !E4
        "Type":"Task","Resource":"echo","Arguments":{"a":1},"Output":"{% $states.result.a + $states.input %}" => 5
        "Output":"{% 1" => refused S0 Output
        "InputPath":"$" => refused S0 InputPath
        "QueryLanguage":"JSONPath" => refused S0 QueryLanguage
    "#,
    );
}

#[test]
fn a_jsonpath_machine_may_have_jsonata_states() {
    check(
        "4",
        chain,
        r#"
        "QueryLanguage":"JSONata","Output":["{% $states.input * 2 %}"] >> "InputPath":"$[0]" => 8
        "Parameters":{"a":"{% 1 %}"} => {"a":"{% 1 %}"}
        "Output":1 => refused S0 Output
    "#,
    );
}

#[test]
fn randomness_comes_from_the_environment() {
    for expression in ["$uuid()", "$random()", "$shuffle([1..50])"] {
        let [first, again, other] = [1, 1, 2].map(|seed| {
            let mut fake = Fake {
                seed,
                ..Fake::default()
            };
            describe(&fake.finish(execution(&querying(expression), payload(0), false)))
        });
        assert_eq!(first, again);
        assert_ne!(first, other);
    }
}

#[test]
fn a_cause_names_the_state_the_field_and_the_expression() {
    let definition = in_jsonata(machine(&[json!({"Output": {"total": "{% $nothing %}"}})]));
    let cause = cause(&definition, 0);
    for part in ["'S0'", "'Output.total'", "'$nothing'"] {
        assert!(cause.contains(part), "{cause}");
    }
}
