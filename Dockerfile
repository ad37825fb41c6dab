FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=unknown
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/prometheus/common/version.Version=$VERSION" \
      -o /out/cardguard ./cmd/cardguard \
    && mkdir /out/state

# It has CA certificates and a /tmp, and no shell.
FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /out/cardguard /usr/local/bin/cardguard
COPY --from=build --chown=65532:65532 /out/state /var/lib/cardguard
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# The default --storage.path is relative, and so lands on the volume.
WORKDIR /var/lib/cardguard
VOLUME /var/lib/cardguard
EXPOSE 9201 9202
ENTRYPOINT ["/usr/local/bin/cardguard"]
