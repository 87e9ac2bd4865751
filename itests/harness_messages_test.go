package itests

import (
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/partitionpb"
)

// A message between replicas is a version byte, the length of its header in four
// bytes, the header, and any frames.
const (
	replicaProtocol = 1
	headerOffset    = 5
)

// The kinds of message between replicas that stories pick out.
type (
	advisoryMessage  = partitionpb.Envelope_Advisory
	planMessage      = partitionpb.Envelope_Plan
	liveMessage      = partitionpb.Envelope_Live
	receiptMessage   = partitionpb.Envelope_Receipt
	logStatusMessage = partitionpb.Envelope_LogStatus
)

// betweenReplicas reports whether a packet holds a message of one replica to another.
func betweenReplicas(p memnet.Packet) bool {
	return p.Topic == cluster.TopicPartition || p.Topic == cluster.TopicPartitionBulk
}

// split takes a message between replicas apart. Any other packet has a nil header.
func split(p memnet.Packet) (header *partitionpb.Envelope, frames []byte) {
	if !betweenReplicas(p) {
		return nil, nil
	}
	end := headerOffset + binary.LittleEndian.Uint32(p.Payload[1:])
	header = &partitionpb.Envelope{}
	if proto.Unmarshal(p.Payload[headerOffset:end], header) != nil {
		return nil, nil
	}
	return header, p.Payload[end:]
}

func is[Kind advisoryMessage | planMessage | liveMessage | receiptMessage | logStatusMessage](p memnet.Packet) bool {
	header, _ := split(p)
	_, ok := any(header.GetMessage()).(*Kind)
	return ok
}

func partitionOf(p memnet.Packet) cluster.PartitionID {
	header, _ := split(p)
	return cluster.PartitionID(header.GetPartition())
}

// forgeAdvisory returns the packet in which a node advises on partition 0.
func forgeAdvisory(from *Node, lease cluster.LeaseID, serial uint64, active bool) memnet.Packet {
	header, err := proto.Marshal(&partitionpb.Envelope{
		Lease: uint64(lease), Message: &advisoryMessage{Advisory: &partitionpb.Advisory{Serial: serial, Active: active}},
	})
	if err != nil {
		panic(err)
	}
	payload := append(binary.LittleEndian.AppendUint32([]byte{replicaProtocol}, uint32(len(header))), header...)
	return memnet.Packet{From: from.Name, Cluster: from.View().Cluster, Topic: cluster.TopicPartition, Payload: payload}
}
