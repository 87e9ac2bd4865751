package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	pb "github.com/holdfast/holdfast/internal/partitionpb"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// A message on the wire:
//
//	| version 1 | header length 4 | header, a partitionpb.Envelope | frames or snapshot bytes |
const (
	protocolVersion = 1
	prefixSize      = 5
	// maxHeader bounds what decoding a header can allocate. It fits the history of
	// hundreds of thousands of leases.
	maxHeader = 4 << 20
)

var errMalformed = errors.New("malformed partition message")

// Encode returns the message's topic and its parts, which share its frames' memory.
func (e Envelope) Encode() (cluster.Topic, [][]byte) {
	header := &pb.Envelope{Partition: uint32(e.Partition), Lease: uint64(e.Lease), Level: uint32(e.Level)}
	topic, parts := cluster.TopicPartition, make([][]byte, 1)
	bulk := func(frames []filestore.Frame) {
		topic = cluster.TopicPartitionBulk
		for _, frame := range frames {
			parts = append(parts, frame)
		}
	}
	switch m := e.Message.(type) {
	case Survey:
		header.Message = &pb.Envelope_Survey{Survey: &pb.Survey{}}
	case LogStatus:
		header.Message = &pb.Envelope_LogStatus{LogStatus: &pb.LogStatus{
			History: encodeHistory(m.History), Lost: m.Lost, Torn: m.Torn, Healed: m.Healed, Room: uint32(m.Room), Grant: encodeGrant(m.Grant)}}
	case Plan:
		header.Message = &pb.Envelope_Plan{Plan: &pb.Plan{
			History: encodeHistory(m.History), First: uint64(m.First), Commit: uint64(m.Commit), Urgent: m.Urgent}}
	case Fetch:
		header.Message = &pb.Envelope_Fetch{Fetch: &pb.Fetch{
			Purpose: uint32(m.Purpose), From: encodePosition(m.From), Through: uint64(m.Through)}}
	case Supply:
		header.Message = &pb.Envelope_Supply{Supply: &pb.Supply{
			Purpose: uint32(m.Purpose), From: uint64(m.From), First: uint64(m.First)}}
		bulk(m.Frames)
	case Advisory:
		header.Message = &pb.Envelope_Advisory{Advisory: &pb.Advisory{Serial: m.Serial, Active: m.Status == advisories.Active}}
	case Live:
		// An empty Live travels with the frames, or it would overtake them and show a gap.
		header.Message = &pb.Envelope_Live{Live: &pb.Live{
			Next: uint64(m.Next), First: uint64(m.First), Commit: uint64(m.Commit),
			InFlight: uint64(m.Demand.InFlight), Wanted: uint64(m.Demand.Wanted)}}
		bulk(m.Frames)
	case Receipt:
		header.Message = &pb.Envelope_Receipt{Receipt: &pb.Receipt{
			Synced: uint64(m.Synced), Received: uint64(m.Received), Gap: m.Gap, Room: uint32(m.Room), Grant: encodeGrant(m.Grant)}}
	case Probe:
		header.Message = &pb.Envelope_Probe{Probe: uint64(m.ID)}
	case Echo:
		header.Message = &pb.Envelope_Echo{Echo: uint64(m.ID)}
	case SnapshotRequest:
		header.Message = &pb.Envelope_SnapshotRequest{SnapshotRequest: &pb.SnapshotRequest{
			Id: uint64(m.ID), Offset: m.Offset, Finished: m.Finished, Committed: encodePosition(m.Committed)}}
	case SnapshotChunk:
		header.Message = &pb.Envelope_SnapshotChunk{SnapshotChunk: &pb.SnapshotChunk{
			Id: uint64(m.ID), History: encodeHistory(m.Manifest.History), Needed: uint64(m.Manifest.Needed),
			Size: m.Manifest.Size, FrameBytes: uint64(m.Manifest.FrameBytes), Offset: m.Offset}}
		topic, parts = cluster.TopicPartitionBulk, append(parts, m.Data)
	}
	b, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, prefixSize, 64), header)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", e.Message, err))
	}
	b[0] = protocolVersion
	binary.LittleEndian.PutUint32(b[1:], uint32(len(b)-prefixSize))
	parts[0] = b
	return topic, parts
}

// Decode checks and decodes a peer's message. Frames share the payload's memory.
func Decode(payload []byte) (Envelope, error) {
	if len(payload) < prefixSize {
		return Envelope{}, errMalformed
	}
	if payload[0] != protocolVersion {
		return Envelope{}, fmt.Errorf("partition protocol version %d, and this build speaks version %d", payload[0], protocolVersion)
	}
	length, rest := binary.LittleEndian.Uint32(payload[1:]), payload[prefixSize:]
	var header pb.Envelope
	if length > maxHeader || int(length) > len(rest) || proto.Unmarshal(rest[:length], &header) != nil {
		return Envelope{}, errMalformed
	}
	d := decoder{lease: cluster.LeaseID(header.GetLease()), body: rest[length:]}
	message := d.message(&header)
	if d.bad || message == nil {
		return Envelope{}, fmt.Errorf("%w: %T", errMalformed, header.GetMessage())
	}
	return Envelope{
		Partition: cluster.PartitionID(header.GetPartition()), Lease: d.lease, Message: message, Level: cluster.Level(header.GetLevel()),
	}, nil
}

// decoder converts a header's fields, and remembers if any was out of bounds.
type decoder struct {
	lease cluster.LeaseID
	body  []byte
	bad   bool
}

func (d *decoder) message(header *pb.Envelope) Message {
	switch m := header.GetMessage().(type) {
	case *pb.Envelope_Survey:
		return Survey{}
	case *pb.Envelope_LogStatus:
		s := m.LogStatus
		return LogStatus{
			History: d.history(s.GetHistory()), Lost: s.GetLost(), Torn: s.GetTorn(), Healed: s.GetHealed(),
			Room: d.room(s.GetRoom()), Grant: d.grant(s.GetGrant()),
		}
	case *pb.Envelope_Plan:
		p := m.Plan
		plan := Plan{History: d.history(p.GetHistory()), First: d.index(p.GetFirst()), Commit: d.index(p.GetCommit()), Urgent: p.GetUrgent()}
		d.require(plan.History.Last.Lease == d.lease)
		return plan
	case *pb.Envelope_Fetch:
		f := m.Fetch
		fetch := Fetch{Purpose: d.purpose(f.GetPurpose()), From: d.position(f.GetFrom()), Through: d.index(f.GetThrough())}
		d.require(fetch.From.Index > 0 && fetch.From.Index <= fetch.Through)
		return fetch
	case *pb.Envelope_Supply:
		s := m.Supply
		return Supply{Purpose: d.purpose(s.GetPurpose()), From: d.index(s.GetFrom()), First: d.index(s.GetFirst()), Frames: d.frames()}
	case *pb.Envelope_Advisory:
		advisory := Advisory{Serial: m.Advisory.GetSerial()}
		if m.Advisory.GetActive() {
			advisory.Status = advisories.Active
		}
		return advisory
	case *pb.Envelope_Live:
		l := m.Live
		return Live{
			Next: d.index(l.GetNext()), First: d.index(l.GetFirst()), Commit: d.index(l.GetCommit()),
			Demand: space.Demand{InFlight: d.bytes(l.GetInFlight()), Wanted: d.bytes(l.GetWanted())}, Frames: d.frames(),
		}
	case *pb.Envelope_Receipt:
		r := m.Receipt
		return Receipt{
			Synced: d.index(r.GetSynced()), Received: d.index(r.GetReceived()), Gap: r.GetGap(),
			Room: d.room(r.GetRoom()), Grant: d.grant(r.GetGrant()),
		}
	case *pb.Envelope_Probe:
		return Probe{ID: ProbeID(m.Probe)}
	case *pb.Envelope_Echo:
		return Echo{ID: ProbeID(m.Echo)}
	case *pb.Envelope_SnapshotRequest:
		r := m.SnapshotRequest
		d.require(r.GetOffset() >= 0)
		return SnapshotRequest{ID: SnapshotID(r.GetId()), Offset: r.GetOffset(), Finished: r.GetFinished(), Committed: d.position(r.GetCommitted())}
	case *pb.Envelope_SnapshotChunk:
		c := m.SnapshotChunk
		d.require(c.GetOffset() >= 0 && c.GetOffset() <= c.GetSize() && int64(len(d.body)) <= c.GetSize()-c.GetOffset())
		manifest := filestore.Manifest{
			History: d.history(c.GetHistory()), Needed: d.index(c.GetNeeded()),
			Size: d.bytes(uint64(c.GetSize())), FrameBytes: d.bytes(c.GetFrameBytes()),
		}
		return SnapshotChunk{ID: SnapshotID(c.GetId()), Manifest: manifest, Offset: c.GetOffset(), Data: d.body}
	}
	return nil
}

func (d *decoder) require(ok bool) { d.bad = d.bad || !ok }

func (d *decoder) index(n uint64) cluster.Index {
	d.require(n < 1<<62)
	return cluster.Index(n)
}

func (d *decoder) bytes(n uint64) int64 {
	d.require(n < 1<<56)
	return int64(n)
}

// grant takes a build that grants nothing to set no limit but its room.
func (d *decoder) grant(g *pb.Grant) space.Grant {
	if g == nil {
		return space.Unlimited()
	}
	return space.Grant{Now: d.bytes(g.GetNow()), Later: d.bytes(g.GetLater())}
}

func (d *decoder) room(n uint32) filestore.Room {
	d.require(n <= uint32(filestore.Exhausted))
	return filestore.Room(n)
}

func (d *decoder) purpose(n uint32) Purpose {
	d.require(n <= uint32(ForSnapshot))
	return Purpose(n)
}

func (d *decoder) position(p *pb.Position) cluster.Position {
	d.require(cluster.LeaseID(p.GetLease()) <= d.lease)
	return cluster.Position{Lease: cluster.LeaseID(p.GetLease()), Index: d.index(p.GetIndex())}
}

func (d *decoder) history(h *pb.History) filestore.History {
	history := filestore.History{Last: d.position(h.GetLast())}
	for _, start := range h.GetStarts() {
		history.Starts = append(history.Starts, d.position(start))
	}
	d.require(history.Valid())
	return history
}

// frames returns the body as frames, each of which follows the one before.
func (d *decoder) frames() []filestore.Frame {
	frames, err := filestore.ParseFrames(d.body)
	d.require(err == nil)
	for i, frame := range frames {
		d.require(frame.Position().Lease <= d.lease && (i == 0 || frame.Previous() == frames[i-1].Position()))
	}
	return frames
}

func encodeGrant(g space.Grant) *pb.Grant {
	return &pb.Grant{Now: uint64(g.Now), Later: uint64(g.Later)}
}

func encodePosition(p cluster.Position) *pb.Position {
	return &pb.Position{Lease: uint64(p.Lease), Index: uint64(p.Index)}
}

func encodeHistory(h filestore.History) *pb.History {
	history := &pb.History{Last: encodePosition(h.Last)}
	for _, start := range h.Starts {
		history.Starts = append(history.Starts, encodePosition(start))
	}
	return history
}
