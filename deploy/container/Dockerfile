# From the top of the repository:
#   docker build -f deploy/container/Dockerfile --build-arg COMMIT="$(git rev-parse --short=12 HEAD)" -t pg_relay .
# "--build-context builder=DIR" replaces the first stage with a folder that holds
# out/pg_relay (static), out/ca-certificates.crt and an empty out/spool.
ARG GO_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS builder
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG COMMIT=unknown
RUN mkdir -p /out/spool && cp /etc/ssl/certs/ca-certificates.crt /out/ && \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.commit=$COMMIT" -o /out/pg_relay ./cmd/pg_relay

FROM scratch
# A number, so that Kubernetes can tell that it is not root.
ARG USER_ID=65532
COPY --from=builder /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=builder /out/pg_relay /usr/bin/pg_relay
# A volume mounted here takes this owner. PG_RELAY_SPOOL_DIR stays unset: without a volume, spooled files would be lost.
COPY --from=builder --chown=$USER_ID:$USER_ID /out/spool /spool
USER $USER_ID:$USER_ID
ENV PATH=/usr/bin
EXPOSE 9630
# Liveness only: an orchestrator that replaced the Processor during an outage would silence its alert.
HEALTHCHECK --interval=10s --timeout=5s --retries=6 CMD ["/usr/bin/pg_relay", "healthcheck", "--listen", ":9630", "--live"]
ENTRYPOINT ["/usr/bin/pg_relay"]
CMD ["--listen", ":9630"]
