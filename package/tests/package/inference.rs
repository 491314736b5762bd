//! The runtime, the handler and the top of a package.

use crate::build_zip::zip;
use crate::support::*;

#[test]
fn usual_packages_need_no_flags() {
    let library = (
        "six.py",
        "def add(a, b): pass\nclass A:\n    def handler(self): pass",
    );
    #[rustfmt::skip]
    let cases = [
        ("app.py", "\u{feff}def handler(e, c):\r\n  pass", "python3 app.handler"),
        ("lambda_function.py", "def lambda_handler(e, c): 1", "python3 lambda_function.lambda_handler"),
        ("web.py", "app = 1\nhandler = Mangum(app)", "python3 web.handler"),
        ("job.py", "handler = Stream()\ndef run(event, context): 1", "python3 job.run"),
        ("函数.py", "def обработать(event, context): 1", "python3 函数.обработать"),
        ("index.js", "exports.handler = async () => 1", "nodejs index.handler"),
        ("index.js", "exports.main=async(event)=>1", "nodejs index.main"),
        ("index.cjs", "module.exports = { other, handler };", "nodejs index.handler"),
        ("app.mjs", "export const lambdaHandler = () => 1", "nodejs app.lambdaHandler"),
        ("app.mjs", "export async function handler() {}", "nodejs app.handler"),
        ("bootstrap", "", "provided bootstrap"),
    ];
    for (file, text, expected) in cases {
        assert_eq!(
            open(package(&zip(&[(file, text), library])))
                .unwrap()
                .runs(),
            expected
        );
    }
}

#[test]
fn the_handler_tells_a_wrapper_from_a_folder_of_the_package() {
    let empty_init = ("app/__init__.py", "");
    #[rustfmt::skip]
    let cases = [
        (&[("src/app.py", HANDLER)][..], "src/app.handler", "python3", "src/app.py"),
                (&[("src/app.py", HANDLER)], "src.app.handler", "python3", "src/app.py"),
        (&[("src/app.py", HANDLER)], r"src\app.handler", "python3", "src/app.py"),
        (&[("src/app.py", HANDLER)], "./src/app.handler", "python3", "src/app.py"),
        (&[("src/app.py", HANDLER)], "app.handler", "python3", "app.py"),
        (&[("src/src/app.py", HANDLER)], "src/app.handler", "python3", "src/app.py"),
        (&[("src/app.py", HANDLER), ("build.js", "")], "src.app.handler", "python3", "src/app.py"),
        (&[("app/__init__.py", HANDLER)], "app.handler", "python3", "app/__init__.py"),
        (&[("app/app.py", HANDLER), empty_init], "app.handler", "python3", "app.py"),
        (&[("app/app.py", HANDLER), empty_init], "", "python3", "app.py"),
        (&[("w/dist/index.mjs", "")], "dist/index.api.get", "nodejs", "dist/index.mjs"),
        (&[("w/cafe\u{301}.py", HANDLER)], "café.handler", "python3", "café.py"),
        (&[("w/café.py", HANDLER)], "cafe\u{301}.handler", "python3", "café.py"),
        (&[("bootstrap/bootstrap", ELF)], "", "provided", "bootstrap*"),
        (&[("w/app.py", HANDLER)], "typo.handler", "python3", "app.py"),
    ];
    for (files, handler, runtime, path) in cases {
        let outcome = open(asking(&zip(files), "", handler)).unwrap();
        assert_eq!(outcome.opened.runtime.to_string(), runtime, "{files:?}");
        assert!(
            outcome.has(&format!("task/{path}")),
            "{handler}: {outcome:?}"
        );
    }
}

#[test]
fn what_is_asked_for_is_kept() {
    let code = zip(&[("app.py", HANDLER), ("index.js", "exports.handler = 1")]);
    for (runtime, handler, expected) in [
        ("python3.13", "", "python3.13 app.handler"),
        ("nodejs22.x", "", "nodejs22.x index.handler"),
        ("python3.12", "layered.go", "python3.12 layered.go"),
    ] {
        assert_eq!(
            open(asking(&code, runtime, handler)).unwrap().runs(),
            expected
        );
    }
}

/// The names that a class has if it implements a handler's interface.
const JAVA_HANDLER: &str = "com/amazonaws/services/lambda/runtime/RequestHandler handleRequest";

#[test]
fn a_java_function_is_known_by_its_classes_or_jars() {
    let library = ("com/amazonaws/Proxy.class", JAVA_HANDLER);
    let jar = [
        ("com/x/Main.class", JAVA_HANDLER),
        library,
        ("META-INF/MANIFEST.MF", ""),
    ];
    #[rustfmt::skip]
    let cases = [
        (&jar[..], "", "", "java21 com.x.Main", "com/x/Main.class"),
        (&jar[..1], "", "", "java21 com.x.Main", "com/x/Main.class"),
        (&jar, "java17", "", "java17 com.x.Main", "com/x/Main.class"),
        (&jar[..1], "", "com.x.Main::go", "java21 com.x.Main::go", "com/x/Main.class"),
        (&[("wrapper/a/B.class", "")], "java17", "a.B", "java17 a.B", "a/B.class"),
        (&[("wrapper/A.class", ""), ("wrapper/bootstrap", "#!/bin/sh")], "", "", "provided bootstrap", "A.class"),
        (&[("lib/all.jar", "")], "", "a.B::go", "java21 a.B::go", "lib/all.jar"),
        (&[("lib/all.jar", ""), ("app.py", HANDLER)], "", "app.handler", "python3 app.handler", "app.py"),
    ];
    for (files, runtime, handler, runs, path) in cases {
        let outcome = open(asking(&zip(files), runtime, handler)).unwrap();
        assert_eq!(outcome.runs(), runs);
        assert!(outcome.has(&format!("task/{path}")), "{outcome:?}");
    }
}

#[test]
fn doubt_and_other_languages_are_explained() {
    #[rustfmt::skip]
    let cases = [
        (&[("a.py", HANDLER), ("b.py", HANDLER)][..], "", "", "a.handler or b.handler"),
        (&[("a.py", ""), ("b.py", "")], "", "", "--handler"),
        (&[("app.PY", "")], "", "", "\"app.PY\"; write its extension in lower case"),
        (&[("index.JS", "")], "", "index.handler", "lower case"),
        (&[("a.py", ""), ("a.js", "")], "", "a.go", "--runtime"),
        (&[("a.py", "")], "", "go", "MODULE.FUNCTION"),
        (&[("a.py", "")], "provided.al2", "", "bootstrap"),
        (&[("com/x/Main.class", "")], "", "", "PACKAGE.CLASS::METHOD"),
        (&[("A.class", JAVA_HANDLER), ("B.class", JAVA_HANDLER)], "java17", "", "A or B"),
        (&[("app.jar", "")], "", "", "deploy that jar itself"),
        (&[("pom.xml", ""), ("src/main/java/A.java", "")], "", "", "build the project"),
        (&[("A.dll", ""), ("A.deps.json", "")], "", "A::A.F::Go", ".NET is not supported"),
    ];
    for (files, runtime, handler, why) in cases {
        assert_refused(open(asking(&zip(files), runtime, handler)), &[why]);
    }
}
