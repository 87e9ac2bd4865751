// Package ledgerpb holds the encodings of the ledger's state and commands.
package ledgerpb

//go:generate go run -C ../../../tools ./protogen internal/ledgerstate/ledgerpb/ledger.proto
