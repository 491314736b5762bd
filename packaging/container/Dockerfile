# An fcfaas host. Put the Debian package in this folder first; see docs/kubernetes.md.
FROM debian:12-slim

# The brackets make micromamba optional.
COPY fcfaas_*.deb micromamb[a] /tmp/given/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/given/fcfaas_*.deb ca-certificates erofs-utils tini xz-utils \
    && if [ -f /tmp/given/micromamba ]; then install /tmp/given/micromamba /usr/local/bin/; fi \
    && rm -rf /tmp/given /var/lib/apt/lists/*

# Hosts share a snapshot only if their guest assets are the same, and two builds seldom are.
ARG RUNTIMES="python3.13 nodejs18.x nodejs20.x"
ENV FCFAAS_CACHE_DIR=/var/cache/fcfaas
RUN fcfaas setup --backend firecracker $(for name in $RUNTIMES; do echo "--runtime=$name"; done)

# Keeps the guests inside the container's cgroup, and so within its limits.
ENV FCFAAS_DELEGATED_CGROUP=yes
ENTRYPOINT ["tini", "--", "fcfaas"]
CMD ["serve", "--config", "/etc/fcfaas/fcfaas.toml"]
