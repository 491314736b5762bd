//! JSONPath, and the fields that use it.

use crate::definitions::{chain, computing};
use crate::table::check;

const SHELF: &str = r#"{"n":[3,1,2],"a b":{"c":null},"q\\\"":1,"o'":2,"pens":[{"id":"x","ink":5,"tags":["red"]},{"id":"Y","ink":12,"tags":[]},{"id":"z"}],"low":6}"#;

#[test]
fn paths_select() {
    check(
        SHELF,
        computing,
        r#"
        $.n[0] => 3
        $.n[-1] => 2
        $['a b'].c => null
        $["a b"]['c'] => null
        $.a\ b => {"c":null}
        $['o\''] => 2
        $['q\"'] => 1
        $.n[0,2] => [3,2]
        $.n[1:] => [1,2]
        $.n[:-2] => [3]
        $.n[5:9] => []
        $.n[*] => [3,1,2]
        $.pens[*].ink => [5,12]
        $.pens[0]['id','ink'] => {"id":"x","ink":5}
        $..id => ["x","Y","z"]
        $..none => []
        $.n.length() => 3
        $.n.max() => 3
        $.n.avg() => 2
        $.pens[2].keys() => ["id"]
        $.none => !States.Runtime
        $.n[3] => !States.Runtime
        $.low.deeper => !States.Runtime
        $.n[ => refused S0 Parameters.it.$
        $. => refused S0 Parameters.it.$
        n => refused S0 Parameters.it.$
    "#,
    );
}

#[test]
fn filters_select() {
    check(
        SHELF,
        |filter| computing(&format!("$.pens[?({filter})].id")),
        r#"
        @.ink => ["x","Y"]
        !@.ink => ["z"]
        @.ink == 5 => ["x"]
        @.ink != 5 => ["Y","z"]
        @.ink > $.low => ["Y"]
        @.ink <= 12 && @.id != 'x' => ["Y"]
        (@.ink < 6 || @.id == "z") => ["x","z"]
        @.id in ['x', 'z'] => ["x","z"]
        @.id nin ['x'] => ["Y","z"]
        @.tags contains 'red' => ["x"]
        @.tags anyof ['red', 'blue'] => ["x"]
        @.tags empty true => ["Y"]
        @.tags size 1 => ["x"]
        @.id =~ /[xy]/i => ["x","Y"]
        @.id =~ /(/ => refused S0 Parameters.it.$
    "#,
    );
}

#[test]
fn the_context_object_describes_the_execution() {
    check(
        "[1]",
        computing,
        r#"
        $$.Execution.Input => [1]
        $$.Execution.Name => "run"
        $$.Execution.RoleArn => "role"
        $$.Execution.StartTime => "2030-01-01T00:00:00.000Z"
        $$.StateMachine => {"Id":"arn:aws:states:moon-1:0:stateMachine:machine","Name":"machine"}
        $$.State.Name => "S0"
        $$.keys() => ["Execution","StateMachine","State"]
        $$.Map.Item => !States.Runtime
        $$.Task.Token => !States.Runtime
    "#,
    );
}

#[test]
fn fields_shape_the_data_in_order() {
    check(
        r#"{"a":{"b":1},"l":[0,0]}"#,
        chain,
        r#"
        "InputPath":"$.a" => {"b":1}
        "InputPath":null => {}
        "OutputPath":null => {}
        "InputPath":"$.x" => !States.Runtime
        "OutputPath":"$.x" => !States.Runtime
        "InputPath":"$.a","Parameters":{"deep":[{"v.$":"$.b"},"$.b"]} => {"deep":[{"v":1},"$.b"]}
        "Result":{"v.$":"$.a"} => {"v.$":"$.a"}
        "Result":null => null
        "Result":5,"ResultPath":null => {"a":{"b":1},"l":[0,0]}
        "InputPath":"$.a.b","ResultPath":"$.x.y" => {"a":{"b":1},"l":[0,0],"x":{"y":1}}
        "Result":5,"ResultPath":"$.l[1]","OutputPath":"$.l" => [0,5]
        "Result":5,"ResultPath":"$.a" => {"a":5,"l":[0,0]}
        "Result":5,"ResultPath":"$.a.b.c" => !States.ResultPathMatchFailure
        "Result":5,"ResultPath":"$.l[2]" => !States.ResultPathMatchFailure
        "Type":"Task","Resource":"echo","ResultSelector":{"v.$":"$.a.b"},"ResultPath":"$.a" => {"a":{"v":1},"l":[0,0]}
    "#,
    );
}

#[test]
fn numbers_and_strings_survive_a_rewrite() {
    let input = r#"{"v": [12345678901234567890123, 1.50, -0, 1E+2, "\u00e9\n\ud83d\ude00\u0001"]}"#;
    check(
        input,
        computing,
        r#"$.v => [12345678901234567890123,1.50,-0,1E+2,"é\n😀\u0001"]"#,
    );
}
