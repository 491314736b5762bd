//! Builds the guest kernel, initramfs and root images.
