# An fcfaas host. Put the Debian package in this folder first; see docs/kubernetes.md.
FROM debian:12-slim

# The brackets make those programs optional. Without Firecracker's two, `setup` downloads them.
COPY fcfaas_*.deb micromamb[a] firecracke[r] jaile[r] /tmp/given/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/given/fcfaas_*.deb ca-certificates erofs-utils tini xz-utils \
    && find /tmp/given -type f ! -name '*.deb' -exec install -t /usr/local/bin {} + \
    && rm -rf /tmp/given /var/lib/apt/lists/*

# Hosts share a snapshot only if their guest assets are the same, and two builds seldom are.
ARG RUNTIMES="python3.13 nodejs18.x nodejs20.x"
ENV FCFAAS_CACHE_DIR=/var/cache/fcfaas
RUN fcfaas setup --backend firecracker $(for name in $RUNTIMES; do echo "--runtime=$name"; done)

# Keeps the guests inside the container's cgroup, and so within its limits.
ENV FCFAAS_DELEGATED_CGROUP=yes
ENTRYPOINT ["tini", "--", "fcfaas"]
CMD ["serve", "--config", "/etc/fcfaas/fcfaas.toml"]
