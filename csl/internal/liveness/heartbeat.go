package liveness

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness/heartbeatpb"
)

const (
	version = 1
	// maxWaiting bounds each explanation, and maxHeartbeat the whole.
	maxWaiting   = 512
	maxHeartbeat = 1 << 20
)

// heartbeat is described in heartbeat.proto.
type heartbeat struct {
	run, heldRun                   cluster.RunID
	serial, revision, heldRevision uint64
	report                         []byte
	farewell                       bool
	levels                         Levels
	zone                           cluster.Zone
}

func (h heartbeat) encode() []byte {
	return marshal(&heartbeatpb.Heartbeat{
		Version: version, Run: uint64(h.run), Serial: h.serial, Revision: h.revision, Report: h.report,
		HeldRun: uint64(h.heldRun), HeldRevision: h.heldRevision, Farewell: h.farewell,
		NewestLevel: uint32(h.levels.Newest), HoldsLevel: h.levels.Hold, Zone: []byte(h.zone),
	})
}

// marshal never returns nil, which would mean an absent field.
func marshal(m proto.Message) []byte {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, m)
	if err != nil {
		panic(err) // only a string or a required field can fail, and there are none
	}
	return data
}

// decodeHeartbeat returns a nil report for a heartbeat that carries none.
func decodeHeartbeat(payload []byte) (heartbeat, *cluster.NodeReport, error) {
	if len(payload) > maxHeartbeat {
		return heartbeat{}, nil, fmt.Errorf("a heartbeat of %d bytes is too long", len(payload))
	}
	var in heartbeatpb.Heartbeat
	if err := proto.Unmarshal(payload, &in); err != nil {
		return heartbeat{}, nil, err
	}
	if in.Version != version {
		return heartbeat{}, nil, fmt.Errorf("it speaks heartbeat version %d, and this release speaks %d", in.Version, version)
	}
	if in.Run == 0 {
		return heartbeat{}, nil, errors.New("a heartbeat names no run")
	}
	h := heartbeat{
		run: cluster.RunID(in.Run), serial: in.Serial, revision: in.Revision, report: in.Report,
		heldRun: cluster.RunID(in.HeldRun), heldRevision: in.HeldRevision, farewell: in.Farewell,
		levels: Levels{Newest: max(cluster.Level(in.NewestLevel), cluster.Level1), Hold: in.HoldsLevel},
		zone:   cluster.Zone(in.Zone),
	}
	if err := h.zone.Validate(); err != nil {
		return heartbeat{}, nil, err
	}
	if in.Report == nil {
		return h, nil, nil
	}
	report, err := decodeReport(in.Report)
	return h, report, err
}

func encodeReport(report cluster.NodeReport) []byte {
	out := &heartbeatpb.Report{
		Available: report.Available, Stopping: report.Stopping, Full: report.Full, DiskSize: report.DiskSize,
		NotServing: shorten(report.NotServing), ListsSilent: report.ListsSilent,
	}
	for _, node := range report.Silent {
		out.Silent = append(out.Silent, []byte(node))
	}
	for _, r := range report.Replicas {
		out.Replicas = append(out.Replicas, &heartbeatpb.Replica{
			Partition: uint32(r.Partition), Lease: uint64(r.Lease), State: uint32(r.State), Store: uint64(r.Store),
			LastLease: uint64(r.Last.Lease), LastIndex: uint64(r.Last.Index), Commit: uint64(r.Commit),
			Lost: r.Lost, Holes: r.Holes, CaughtUp: r.CaughtUp, Resigned: r.Resigned, Stalled: r.Stalled,
			Failures: r.Failures, Waiting: shorten(r.Waiting), Size: r.Size,
		})
	}
	for _, g := range report.Gone {
		out.Gone = append(out.Gone, &heartbeatpb.Gone{Partition: uint32(g.Partition), Store: uint64(g.Store)})
	}
	return marshal(out)
}

func shorten(explanation string) []byte {
	return []byte(explanation[:min(len(explanation), maxWaiting)])
}

func decodeReport(data []byte) (*cluster.NodeReport, error) {
	var in heartbeatpb.Report
	if err := proto.Unmarshal(data, &in); err != nil {
		return nil, err
	}
	if len(in.NotServing) > maxWaiting {
		return nil, errors.New("its reason for not serving is too long")
	}
	report := &cluster.NodeReport{
		Available: in.Available, Stopping: in.Stopping, Full: in.Full, DiskSize: in.DiskSize,
		NotServing: string(in.NotServing), ListsSilent: in.ListsSilent,
	}
	for _, node := range in.Silent {
		report.Silent = append(report.Silent, cluster.NodeID(node))
	}
	for _, r := range in.Replicas {
		if r.State > uint32(cluster.Dropped) || len(r.Waiting) > maxWaiting {
			return nil, fmt.Errorf("the report on partition %d is malformed", r.Partition)
		}
		report.Replicas = append(report.Replicas, cluster.ReplicaReport{
			Partition: cluster.PartitionID(r.Partition), Lease: cluster.LeaseID(r.Lease),
			State: cluster.State(r.State), Store: cluster.StoreID(r.Store),
			Last:   cluster.Position{Lease: cluster.LeaseID(r.LastLease), Index: cluster.Index(r.LastIndex)},
			Commit: cluster.Index(r.Commit), Lost: r.Lost, Holes: r.Holes, CaughtUp: r.CaughtUp,
			Resigned: r.Resigned, Stalled: r.Stalled, Failures: r.Failures, Waiting: string(r.Waiting), Size: r.Size,
		})
	}
	for _, g := range in.Gone {
		report.Gone = append(report.Gone, cluster.GoneStore{Partition: cluster.PartitionID(g.Partition), Store: cluster.StoreID(g.Store)})
	}
	return report, nil
}

// ownReport is this node's report, encoded at most once per revision.
type ownReport struct {
	report   cluster.NodeReport
	revision uint64
	encoded  []byte
}

// set reports whether the new report differs in a way that matters.
func (o *ownReport) set(report cluster.NodeReport) bool {
	matters := !sameButForProgress(o.report, report)
	if matters || o.report.NotServing != report.NotServing || !slices.Equal(o.report.Replicas, report.Replicas) {
		o.report, o.revision, o.encoded = report, o.revision+1, nil
	}
	return matters
}

func (o *ownReport) encoding() []byte {
	if o.encoded == nil {
		o.encoded = encodeReport(o.report)
	}
	return o.encoded
}

// sameButForProgress reports whether two reports differ in nothing but what changes all the
// time under load, and can wait for the next regular heartbeat.
func sameButForProgress(a, b cluster.NodeReport) bool {
	return a.Available == b.Available && a.Stopping == b.Stopping && a.Full == b.Full && slices.Equal(a.Gone, b.Gone) &&
		(a.NotServing == "") == (b.NotServing == "") && a.ListsSilent == b.ListsSilent && slices.Equal(a.Silent, b.Silent) &&
		slices.EqualFunc(a.Replicas, b.Replicas, func(r, s cluster.ReplicaReport) bool {
			r.Last, r.Commit, r.Holes, r.Waiting, r.Size = s.Last, s.Commit, s.Holes, s.Waiting, s.Size
			return r == s
		})
}
