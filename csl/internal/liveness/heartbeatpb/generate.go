// Package heartbeatpb holds the encoding of heartbeats.
package heartbeatpb

//go:generate go run -C ../../../../tools ./protogen csl/internal/liveness/heartbeatpb/heartbeat.proto
