// Package partitionpb holds the wire form of the messages between replicas.
package partitionpb

//go:generate go run -C ../../tools ./protogen internal/partitionpb/partition.proto
