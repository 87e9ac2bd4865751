package peernet

import (
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/peernet/envelopepb"
)

const (
	// Version is that of the whole peer protocol. It starts every chunk, and a
	// chunk of another version is refused.
	Version = 1
	// maxOverhead is the most that a chunk adds to its data.
	maxOverhead = 2 + math.MaxUint8
	// maxChunk keeps the turns that peers take on a connection short, whatever
	// the server would allow.
	maxChunk = 1 << 20
)

// chunk is a message, or a piece of one.
type chunk struct {
	from    cluster.NodeID
	cluster cluster.ID
	topic   cluster.Topic
	// message, size and offset are zero when data is the whole message.
	message      uint64
	size, offset int
	data         [][]byte
}

func (c chunk) appendTo(buffer []byte) ([]byte, error) {
	start := len(buffer)
	buffer, err := proto.MarshalOptions{}.MarshalAppend(append(buffer, Version, 0), &envelopepb.Envelope{
		From:    string(c.from),
		Cluster: uint64(c.cluster),
		Topic:   uint32(c.topic),
		Message: c.message,
		Size:    uint32(c.size),
		Offset:  uint32(c.offset),
	})
	if err != nil {
		return nil, err
	}
	buffer[start+1] = byte(len(buffer) - start - 2)
	for _, part := range c.data {
		buffer = append(buffer, part...)
	}
	return buffer, nil
}

// parseChunk returns a chunk's description, and its data without copying it.
func parseChunk(raw []byte) (chunk, []byte, error) {
	if len(raw) > 0 && raw[0] != Version {
		return chunk{}, nil, fmt.Errorf("%w %d: this node speaks version %d; upgrade the older node", errVersion, raw[0], Version)
	}
	if len(raw) < 2 || len(raw) < 2+int(raw[1]) {
		return chunk{}, nil, fmt.Errorf("%w: it ends inside its envelope", errMalformed)
	}
	end := 2 + int(raw[1])
	var e envelopepb.Envelope
	if err := proto.Unmarshal(raw[2:end], &e); err != nil {
		return chunk{}, nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	data := raw[end:]
	if err := cluster.NodeID(e.From).Validate(); err != nil {
		return chunk{}, nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	if e.Topic > math.MaxUint8 {
		return chunk{}, nil, fmt.Errorf("%w: topic %d", errMalformed, e.Topic)
	}
	whole := e.Size == 0 && e.Offset == 0
	if !whole && (e.Size > cluster.MaxMessage || len(data) == 0 || uint64(e.Offset)+uint64(len(data)) > uint64(e.Size)) {
		return chunk{}, nil, fmt.Errorf("%w: %d bytes at offset %d of %d", errMalformed, len(data), e.Offset, e.Size)
	}
	return chunk{
		from:    cluster.NodeID(e.From),
		cluster: cluster.ID(e.Cluster),
		topic:   cluster.Topic(e.Topic),
		message: e.Message,
		size:    int(e.Size),
		offset:  int(e.Offset),
	}, data, nil
}
