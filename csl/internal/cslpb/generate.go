// Package cslpb holds the encodings of the ledger's log records and peer messages.
package cslpb

//go:generate go run -C ../../../tools ./protogen csl/internal/cslpb/csl.proto
