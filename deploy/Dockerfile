# Build from the repository's root:  docker build -f deploy/Dockerfile -t holdfast .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /holdfast ./cmd/holdfast

# Alpine rather than scratch, for the health check's wget and the public authorities.
FROM alpine:3
RUN adduser -D -H -u 10001 holdfast && install -d -o holdfast -g holdfast -m 0700 /data
COPY --from=build /holdfast /usr/local/bin/holdfast
USER 10001
ENV HOLDFAST_DIR=/data
VOLUME /data
EXPOSE 4222 6222 8222
HEALTHCHECK --interval=5s --start-period=60s CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8222/readyz"]
ENTRYPOINT ["holdfast"]
CMD ["node"]
