// Package heartbeatpb holds the encoding of heartbeats.
package heartbeatpb

//go:generate go run -C ../../../../tools ./protogen cluster/liveness/internal/heartbeatpb/heartbeat.proto
