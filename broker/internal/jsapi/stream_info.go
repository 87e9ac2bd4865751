package jsapi

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// listWidth is how many streams a list asks about at once. They share their primaries' barriers.
	listWidth = 64
	// listPatience is how long a list waits for the primaries before it says which streams are missing.
	listPatience = 3 * time.Second
)

type pagedStreamInfo struct {
	server.ApiPaged
	*server.StreamInfo
}

func (a *streamAPI) info(ctx context.Context, r request, asked server.JSApiStreamInfoRequest) (pagedStreamInfo, error) {
	room, offset := int(a.replies.conn.MaxPayload()), max(asked.Offset, 0)
	if asked.DeletedDetails || asked.SubjectsFilter != "" {
		if !a.details.take(ctx) {
			return pagedStreamInfo{}, server.NewJSStreamTooManyRequestsError()
		}
		defer a.details.release()
	}
	info, contents, err := a.describe(ctx, r.stream, engine.ContentsRequest{
		Deleted: asked.DeletedDetails, Subjects: patterns(asked.SubjectsFilter), Offset: offset, Limit: server.JSMaxSubjectDetails,
	})
	reply := pagedStreamInfo{StreamInfo: info}
	if err != nil || contents.Matching == 0 {
		return reply, err
	}
	reply.ApiPaged = server.ApiPaged{Total: contents.Matching, Offset: offset, Limit: server.JSMaxSubjectDetails}
	info.State.Subjects = fitSubjects(contents.Counts, room-len(plainjson.Encode(info))-pageHeading)
	if len(info.State.Subjects) < len(contents.Counts) {
		reply.Limit = len(info.State.Subjects)
	}
	return reply, nil
}

// fitSubjects returns as many of the first counts as fit in so many bytes, but at least one.
func fitSubjects(counts []queue.SubjectCount, room int) map[string]uint64 {
	fitted := map[string]uint64{}
	for _, count := range counts {
		room -= len(plainjson.Encode(count.Subject)) + len(plainjson.Encode(count.Messages)) + len(":,")
		if room < 0 && len(fitted) > 0 {
			break
		}
		fitted[count.Subject] = count.Messages
	}
	return fitted
}

// describe returns a stream's info, but for its counts by subject.
func (a *streamAPI) describe(ctx context.Context, name string, asked engine.ContentsRequest) (*server.StreamInfo, engine.Contents, error) {
	contents, err := a.engine.Contents(ctx, name, asked)
	if err != nil {
		return nil, contents, err
	}
	q, err := a.listingAsOf(ctx, name, contents)
	if err != nil {
		return nil, contents, err
	}
	c, err := streamConfigOf(a.prefix, q)
	if err != nil {
		return nil, contents, err
	}
	c.Metadata = withServerMetadata(c.Metadata)
	info := &server.StreamInfo{
		Config: c, Created: q.Created.UTC(), State: stateOf(contents), Cluster: clusterInfo(a.ledger, q.Partition), TimeStamp: time.Now().UTC(),
	}
	if contents.LastSeq == 0 && c.FirstSeq == 0 {
		info.State.FirstSeq = 0
	}
	if q.Stream == nil {
		info.Config.Replicas = min(1+len(info.Cluster.Replicas), server.StreamMaxReplicas)
	}
	return info, contents, nil
}

// listingAsOf returns a listing that is no older than what the primary has answered from. The
// ledger is asked only if this node's copy is behind.
func (a *streamAPI) listingAsOf(ctx context.Context, name string, contents engine.Contents) (*catalog.Listing, error) {
	q := a.engine.Directory().Get(name)
	if q == nil || q.Revision < contents.Revision {
		d, err := a.engine.Current(ctx)
		if err != nil {
			return nil, err
		}
		q = d.Get(name)
	}
	if q == nil || q.ID != contents.ID {
		return nil, refusal.NoSuchQueue(name) // it has been deleted meanwhile
	}
	return q, nil
}

func stateOf(c engine.Contents) server.StreamState {
	state := server.StreamState{
		Msgs: c.Messages, Bytes: c.Bytes, FirstSeq: uint64(c.FirstSeq), LastSeq: uint64(c.LastSeq),
		FirstTime: timeOrZero(c.FirstTime), LastTime: timeOrZero(c.LastTime),
		NumSubjects: c.Subjects, NumDeleted: int(c.Deleted), Consumers: c.Groups + c.Readers,
	}
	for _, seq := range c.DeletedSeqs {
		state.Deleted = append(state.Deleted, uint64(seq))
	}
	return state
}

func timeOrZero(at queue.Instant) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return at.Time()
}

// matching returns the queues with a subject that overlaps the filter, or all for no filter.
func (a *streamAPI) matching(ctx context.Context, filter string) (queues []*catalog.Listing, err error) {
	d, err := a.engine.Current(ctx)
	if err != nil {
		return nil, err
	}
	overlaps := func(subject string) bool { return names.Overlap(subject, filter) }
	for q := range d.All() {
		if q.Restoring {
			continue
		}
		own := a.prefix.Put(q.Name)
		showsOwn := q.Stream == nil || len(q.Subjects) == 0
		if filter == "" || filter == own || showsOwn && overlaps(own) || slices.ContainsFunc(q.Subjects, overlaps) {
			queues = append(queues, q)
		}
	}
	return queues, nil
}

type streamNames struct {
	server.ApiPaged
	Streams []string `json:"streams"`
}

func (a *streamAPI) names(ctx context.Context, _ request, asked server.JSApiStreamNamesRequest) (reply streamNames, err error) {
	queues, err := a.matching(ctx, asked.Subject)
	queues, reply.ApiPaged = pageAt(queues, asked.Offset, server.JSApiNamesLimit)
	for _, q := range queues {
		reply.Streams = append(reply.Streams, q.Name)
	}
	if count := fitPage(reply.Streams, int(a.replies.conn.MaxPayload())); count < len(reply.Streams) {
		reply.Streams, reply.Limit = reply.Streams[:count], count
	}
	return reply, err
}

type streamList struct {
	server.ApiPaged
	Streams []*server.StreamInfo `json:"streams"`
	// Missing names those whose primary did not answer.
	Missing []string `json:"missing,omitempty"`
}

func (a *streamAPI) list(ctx context.Context, _ request, asked server.JSApiStreamListRequest) (streamList, error) {
	queues, err := a.matching(ctx, asked.Subject)
	if err != nil {
		return streamList{}, err
	}
	reply := streamList{Streams: []*server.StreamInfo{}}
	queues, reply.ApiPaged = pageAt(queues, asked.Offset, server.JSApiListLimit)
	listed := a.describeAll(ctx, queues)
	if count := fitPage(listed, int(a.replies.conn.MaxPayload())); count < len(listed) {
		listed, reply.Limit = listed[:count], count
	}
	for _, s := range listed {
		if s.Info != nil {
			reply.Streams = append(reply.Streams, s.Info)
		} else if s.Missing != "" {
			reply.Missing = append(reply.Missing, s.Missing)
		}
	}
	return reply, nil
}

// listedStream has a stream's info, or else its name. It has neither if the stream has just been deleted.
type listedStream struct {
	Info    *server.StreamInfo `json:",omitempty"`
	Missing string             `json:",omitempty"`
}

func (a *streamAPI) describeAll(ctx context.Context, queues []*catalog.Listing) []listedStream {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	listed := make([]listedStream, len(queues))
	// Each partition has its own places, so that one with no primary holds up no other.
	byPartition := map[cluster.PartitionID]chan struct{}{}
	var asking sync.WaitGroup
	for i, q := range queues {
		if byPartition[q.Partition] == nil {
			byPartition[q.Partition] = make(chan struct{}, listWidth)
		}
		places := byPartition[q.Partition]
		asking.Go(func() {
			places <- struct{}{}
			defer func() { <-places }()
			info, _, err := a.describe(ctx, q.Name, engine.ContentsRequest{})
			if listed[i].Info = info; err != nil && !errors.Is(err, refusal.NoQueue) {
				listed[i].Missing = q.Name
			}
		})
	}
	asking.Wait()
	return listed
}

// account counts each message once, whatever the number of replicas. The streams of a partition
// whose primary does not answer count as empty.
func (a *streamAPI) account(ctx context.Context, r request) (any, error) {
	// The Rust client sends an empty array.
	if !isEmpty(r.body) && string(r.body) != "[]" {
		return nil, server.NewJSNotEmptyRequestError()
	}
	queues, err := a.matching(ctx, "")
	if err != nil {
		return nil, err
	}
	stats := &server.JetStreamAccountStats{
		API: server.JetStreamAPIStats{Level: apiLevel, Total: a.replies.answered.Load(), Errors: a.replies.failed.Load()},
	}
	stats.Streams, stats.Limits = len(queues), server.JetStreamAccountLimits{
		MaxMemory: noLimit, MaxStore: noLimit, MaxStreams: noLimit, MaxConsumers: noLimit, MaxAckPending: noLimit,
		MemoryMaxStreamBytes: noLimit, StoreMaxStreamBytes: noLimit,
	}
	for _, q := range queues {
		stats.Consumers += q.GroupCount()
	}
	for _, size := range a.engine.Sizes(ctx, queues) {
		stats.Store += size.Bytes
	}
	return stats, nil
}
