//! What the Java images and the agent that starts their launcher must agree on.

/// The folder that has the launcher's `classes`, and the jars that it needs.
pub const LAUNCHER_DIR: &str = "/var/lang/launcher";

/// The options that let the launcher use the JDK's internals, when it is compiled and when it runs.
pub const EXPORTS: [&str; 3] = [
    "--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED",
    "--add-exports=java.base/jdk.internal.org.objectweb.asm=ALL-UNNAMED",
    "--add-exports=java.base/sun.net.www.http=ALL-UNNAMED",
];
