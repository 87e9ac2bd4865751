// Package envelopepb is the encoding of the envelope around peer messages on NATS.
package envelopepb

//go:generate go run -C ../../../tools ./protogen internal/peernet/envelopepb/envelope.proto
