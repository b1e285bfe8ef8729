# `make install-service` installs profd with its units and configuration, and starts nothing.
# `make uninstall-service` removes the units; the programs, configuration and sessions stay.

.PHONY: install-service uninstall-service

SYSTEM_UNITS = $(PREFIX)/lib/systemd/system
USER_UNITS = $(PREFIX)/lib/systemd/user
SYSUSERS_FILE = $(PREFIX)/lib/sysusers.d/profd.conf
CONFIG_FILE := /etc/profd/profd.conf

# systemd searches only these prefixes, and needs the whole path of a unit that is elsewhere.
# $(call unit_to_enable,FOLDER,UNIT)
unit_to_enable = $(if $(filter /usr /usr/local,$(PREFIX:/=)),,$(1)/)$(2)

# $(call install_text,SOURCE,TARGET)
install_text = echo "  installing $(DESTDIR)$(2)" && \
	sed 's|@BINDIR@|$(PREFIX:/=)/bin|' $(1) | install -D -m 644 /dev/stdin "$(DESTDIR)$(2)"

install-service: install
	@case "$(PREFIX)" in [!/]* | *[!A-Za-z0-9/._+-]*) \
		echo "A unit needs an absolute PREFIX of letters, digits and / . _ + -" >&2; exit 1 ;; \
	esac
	@$(call install_text,systemd/profd.service,$(SYSTEM_UNITS)/profd.service)
	@$(call install_text,systemd/profd.socket,$(SYSTEM_UNITS)/profd.socket)
	@$(call install_text,systemd/user/profd.service,$(USER_UNITS)/profd.service)
	@$(call install_text,systemd/profd.sysusers,$(SYSUSERS_FILE))
	@if [ -e "$(DESTDIR)$(CONFIG_FILE)" ] || [ -L "$(DESTDIR)$(CONFIG_FILE)" ]; then \
		echo "  keeping $(DESTDIR)$(CONFIG_FILE)"; \
	elif [ -z "$(DESTDIR)" ] && [ ! -w /etc ]; then \
		echo "  leaving out $(CONFIG_FILE), as /etc cannot be written"; \
	else \
		$(call install_text,systemd/profd.conf,$(CONFIG_FILE)); \
	fi
	@echo
	@case "$(PREFIX)/" in /home/* | /root/* | /tmp/* | /var/tmp/*) \
		echo "The system's service cannot see $(PREFIX); for that, choose another PREFIX." ;; \
	*) \
		echo "To serve all users, now and from every boot, run as root:"; \
		echo "  systemd-sysusers $(SYSUSERS_FILE)"; \
		echo "  systemctl daemon-reload"; \
		echo "  systemctl enable --now" $(call unit_to_enable,$(SYSTEM_UNITS),profd.socket) \
			$(call unit_to_enable,$(SYSTEM_UNITS),profd.service); \
		echo "  usermod -aG profd USER    # for each user who may control it and read everything" ;; \
	esac
	@echo "To serve only yourself:"
	@echo "  systemctl --user enable --now $(call unit_to_enable,$(USER_UNITS),profd.service)"

uninstall-service:
	rm -f "$(DESTDIR)$(SYSTEM_UNITS)/profd.service" "$(DESTDIR)$(SYSTEM_UNITS)/profd.socket" \
		"$(DESTDIR)$(USER_UNITS)/profd.service" "$(DESTDIR)$(SYSUSERS_FILE)"
	@echo "$(CONFIG_FILE), the sessions in /var/lib/profd and the user profd are kept."
	@echo "If the service is still enabled, run as root:"
	@echo "  systemctl stop profd.socket profd.service"
	@echo "  systemctl disable profd.socket profd.service"
	@echo "  systemctl daemon-reload"
