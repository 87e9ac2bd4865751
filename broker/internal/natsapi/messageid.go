package natsapi

import (
	"bytes"

	"github.com/holdfast/holdfast/internal/wire"
)

// MessageID implements engine.IDReader.
func (s *Server) MessageID(headers []byte) []byte {
	for name, value := range wire.Headers(headers).All() {
		if bytes.EqualFold(name, []byte(wire.HeaderID)) {
			return value
		}
	}
	return nil
}
