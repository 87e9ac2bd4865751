package wire

import (
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
)

// secondWords has the tokens that follow the prefix in the subjects of clients and nodes.
var secondWords = []string{VerbPut, VerbFetch, VerbAck, VerbPutBatch, VerbFetchBatch, VerbAckBatch, "admin", "node", "peer"}

// CheckStreamCaptures is CheckCaptures for a queue that is a JetStream stream, which may have more kinds of pattern.
func (p Prefix) CheckStreamCaptures(patterns []string) error {
	for _, pattern := range patterns {
		if err := names.CheckStreamCapture(pattern, string(p), secondWords); err != nil {
			return refusal.BadSettings.Errorf("subject %.300q %v", pattern, err)
		}
	}
	return nil
}
