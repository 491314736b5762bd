//! Functions' calls with the AWS SDK: to the outside, and to each other.

use std::fs;

use serde_json::json;

use super::world::inside;
use crate::daemon::{Daemon, MAX_INSTANCES, PATIENT, concurrently};
use crate::packages;

pub fn a_boto3_client_from_init_follows_a_rotation_and_fans_out(daemon: &mut Daemon) {
    let file = daemon.dir.path().join("credentials.json");
    let rotate = |id: &str| {
        let credentials = json!({"AccessKeyId": id, "SecretAccessKey": "hush", "SessionToken": id});
        fs::write(&file, credentials.to_string()).unwrap();
    };
    rotate("FIRST");
    let settings = format!(
        "max_queue = 8\n[[roles]]\nrole = 'app'\ncredentials_file = '{}'",
        file.display()
    );
    inside(daemon, &settings, |daemon, root| {
        let flags = [root, "--role=arn:aws:iam::123456789012:role/app"];
        daemon.deploy("driver", &packages::function("aws_client.py"), &flags);
        for id in ["FIRST", "SECOND", "THIRD"] {
            rotate(id);
            if id == "THIRD" && daemon.backend.is_vm() {
                daemon.ok(&["dedup", "driver"]);
            }
            let seen = daemon.invoke("driver", &json!({})).result().clone();
            assert!(
                seen["authorization"]
                    .as_str()
                    .unwrap()
                    .contains(&format!("={id}/"))
                    && seen["token"] == id,
                "{seen}"
            );
        }
        let workers = json!({"fan_out": daemon.probe("rewind").name});
        assert_eq!(
            daemon.invoke("driver", &workers).result(),
            &json!([0, 1, 4, 9, 16, 25, 36, 49])
        );
        assert_eq!(
            daemon.invoke("driver", &json!({"list": 1})).result(),
            "AccessDeniedException"
        );
        assert_eq!(daemon.function("driver").unwrap()["taints"], json!({}));
        assert!(!daemon.log().contains("hush"));
        daemon.ok(&["delete", "driver"]);
    });
}

pub fn nested_calls_pass_a_full_pool_and_stop_at_a_depth(daemon: &mut Daemon) {
    daemon.relaunch(&format!("{PATIENT}\nmax_queue = 16"));
    daemon.deploy("diver", &packages::function("aws_client.py"), &[]);
    let descend = |depth: u32| {
        daemon
            .invoke("diver", &json!({"descend": depth}))
            .result()
            .clone()
    };
    // Every instance is soon waiting for a call that needs another.
    assert_eq!(
        concurrently(2 * MAX_INSTANCES, || descend(3)),
        vec![json!("bottom"); 2 * MAX_INSTANCES]
    );
    assert!(daemon.instances("diver").len() <= MAX_INSTANCES + 3);
    assert_eq!(
        [descend(16), descend(17)],
        ["bottom", "RecursiveInvocationException"]
    );
    daemon.ok(&["delete", "diver"]);
    daemon.restore_settings();
}
