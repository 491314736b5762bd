################################################################################
#
# fcfaas-agent
#
################################################################################

FCFAAS_AGENT_SITE = $(BR2_EXTERNAL_FCFAAS_PATH)/../..
FCFAAS_AGENT_SITE_METHOD = local
FCFAAS_AGENT_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = --exclude /target --exclude /.tools
FCFAAS_AGENT_LICENSE = Apache-2.0
FCFAAS_AGENT_LICENSE_FILES = LICENSE
FCFAAS_AGENT_INSTALL_TARGET = NO
FCFAAS_AGENT_INSTALL_IMAGES = YES
FCFAAS_AGENT_CARGO_BUILD_OPTS = --package fcfaas-guest-agent
FCFAAS_AGENT_CARGO_ENV = RUSTFLAGS="-C target-feature=+crt-static"
FCFAAS_AGENT_PROFILE = $(if $(BR2_ENABLE_DEBUG),debug,release)

# Buildroot vendors crates as it downloads a source, and this one is local.
define FCFAAS_AGENT_FETCH_CRATES
	cd $(@D) && $(TARGET_MAKE_ENV) $(PKG_CARGO_ENV) \
		cargo fetch --locked --target $(RUSTC_TARGET_NAME)
endef
FCFAAS_AGENT_PRE_BUILD_HOOKS += FCFAAS_AGENT_FETCH_CRATES

define FCFAAS_AGENT_INSTALL_IMAGES_CMDS
	$(INSTALL) -D -m 0755 \
		$(@D)/target/$(RUSTC_TARGET_NAME)/$(FCFAAS_AGENT_PROFILE)/fcfaas-guest-agent \
		$(BINARIES_DIR)/fcfaas-agent
endef

$(eval $(cargo-package))
