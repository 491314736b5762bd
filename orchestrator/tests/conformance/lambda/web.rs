//! Function URLs.

use std::io::Read;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::{Daemon, Reply, succeeds};
use crate::host::eventually;
use crate::packages;

pub fn fastapi_and_express_answer_in_both_payload_formats(daemon: &mut Daemon) {
    for app in ["web-python", "web-node"] {
        daemon.deploy(app, &packages::function(app), &[]);
        for format in ["2.0", "1.0"] {
            let url = daemon.ok(&["url", app, "--payload-format", format]);
            let url = |path: &str| format!("{}{path}", url.trim());
            let get = daemon
                .http
                .get(url("items/zo%C3%AB%20b?tag=a%2Cb&tag=c%26d"));
            let item = Reply::of(get.header("cookie", "x=1; who=ann"));
            let expected = json!({"name": "zoë b", "tags": ["a,b", "c&d"], "who": "ann"});
            assert_eq!(item.result(), &expected, "{app} {format}");
            assert_eq!(item.headers.get_all("set-cookie").iter().count(), 2);

            let post = daemon
                .http
                .post(url("reverse"))
                .header("content-type", "image/png");
            let reversed = post.body(vec![0xff, 0, 0x80]).send().unwrap();
            assert_eq!(reversed.status(), 201);
            assert_eq!(reversed.bytes().unwrap(), [0x80, 0, 0xff][..]);
            assert_eq!(
                Reply::of(daemon.http.get(url("old"))).result()["name"],
                "new"
            );
            assert_eq!(daemon.http.get(url("absent")).send().unwrap().status(), 404);
        }
        assert_eq!(daemon.function(app).unwrap()["taints"], json!({}));
        daemon.ok(&["delete", app]);
    }
}

pub fn a_browser_gets_an_origin_of_its_own_and_never_the_api(daemon: &mut Daemon) {
    let source =
        "def handler(event, context):\n    return [event['rawPath'], event['headers']['host']]";
    assert_eq!(daemon.create("page", source, json!({})).status, 201);
    let cors = json!({"AllowOrigins": ["http://friend.test"], "AllowMethods": ["PUT"]});
    let config = json!({"AuthType": "NONE", "Cors": cors});
    let created = daemon.call(Method::POST, "2021-10-31/functions/page/url", &config);
    let url = created.body["FunctionUrl"].as_str().unwrap();

    // Like a browser, curl takes every name under localhost for this host.
    let mut curl = Command::new("curl");
    curl.args(["-sSL", "--noproxy", "*", "-H", "Sec-Fetch-Mode: navigate"]);
    let seen: Value =
        serde_json::from_str(&succeeds(curl.arg(format!("{url}fcfaas/v1/functions")))).unwrap();
    assert_eq!(seen[0], "/fcfaas/v1/functions");
    assert!(
        seen[1].as_str().unwrap().contains(".lambda-url.localhost:"),
        "{seen}"
    );
    assert!(
        Reply::of(daemon.http.get(url))
            .header("content-security-policy")
            .starts_with("sandbox")
    );

    for (origin, granted) in [
        ("http://friend.test", "http://friend.test"),
        ("http://other.test", ""),
    ] {
        let preflight = daemon
            .http
            .request(Method::OPTIONS, url)
            .header("origin", origin);
        let reply = Reply::of(preflight.header("access-control-request-method", "PUT"));
        assert_eq!(reply.header("access-control-allow-origin"), granted);
    }
    daemon.ok(&["delete", "page"]);
    assert_eq!(Reply::of(daemon.http.get(url)).status, 403);
}

pub fn a_stream_arrives_as_it_is_written(daemon: &mut Daemon) {
    daemon.deploy("stream", &packages::function("stream"), &[]);
    let url = daemon.ok(&["url", "stream", "--stream"]);
    let get = |path: &str| {
        daemon
            .http
            .get(format!("{}{path}", url.trim()))
            .send()
            .unwrap()
    };

    let teapot = get("teapot");
    let cookie = format!(
        "a=1; Path={}",
        url.trim().strip_prefix(&daemon.endpoint).unwrap()
    );
    assert_eq!(
        (
            teapot.status().as_u16(),
            teapot.headers()["set-cookie"].to_str().unwrap()
        ),
        (418, cookie.as_str())
    );
    assert_eq!(teapot.text().unwrap(), "request 1\n");
    // Over the limit on a whole response.
    let large = get("large").bytes().unwrap();
    let expected = (0..8).flat_map(|byte| std::iter::repeat_n(byte, 1 << 20));
    assert!(
        large
            .into_iter()
            .eq(b"request 1\n".iter().copied().chain(expected))
    );
    assert!(
        get("fail").text().is_err(),
        "a broken stream must not pass for a whole one"
    );
    assert_eq!(daemon.ok(&["invoke", "stream"]), "request 1\n");
    assert_eq!(daemon.function("stream").unwrap()["taints"], json!({}));

    let mut line = [0; 10];
    get("stall").read_exact(&mut line).unwrap();
    let mut instances = daemon.instances("stream").into_iter();
    let busy = instances.find(|it| it["activity"] == "busy").unwrap();
    assert_eq!(&line, b"request 1\n");
    eventually("it has outlasted its reader", || {
        daemon.instance(busy["id"].as_str().unwrap())["activity"] == "ready"
    });
    daemon.ok(&["delete", "stream"]);
}
