// Package ledgerpb holds the encodings of the ledger's state and commands.
package ledgerpb

//go:generate go run -C ../../../tools ./protogen internal/ledger/ledgerpb/ledger.proto
