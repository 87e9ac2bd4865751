package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// importStride is how many of a page's items are appended at once.
const importStride = 16 << 10

// answerer does a primary's part of the calls that nodes make.
type answerer struct {
	node      cluster.NodeID
	partition *partition
	backups   *backup.Sessions
	recounts  *recounts
	frontEnds *frontEnds
}

func (a *answerer) answer(ctx context.Context, call Call) (answer Answer, err error) {
	defer queue.CatchUnreadable(&err)
	if served, found := operations[call.Op]; found {
		return a.answerOperation(ctx, served, call)
	}
	switch call.Op {
	case OpPing:
	case OpAnnounce:
		a.frontEnds.announce(ctx)
	case OpSizes:
		answer.Sizes, err = a.sizes(call.Queues)
	case OpVitals:
		answer.Vitals, err = a.vitals(ctx, call.Queues)
	case OpBackupOpen:
		answer.Backup, err = a.backups.Open()
	case OpBackupRead:
		answer.Page, err = a.backups.Read(call.Session, call.PageNumber, call.MaxBytes)
	case OpBackupClose:
		a.backups.Close(call.Session)
	default:
		var q queueRef
		q, _, err = a.queueRef(call.Queue)
		if err == nil {
			answer, err = a.answerQueue(ctx, call, q)
		}
		err = groupError(err, q.Name, cmp.Or(call.Group, call.Filter.Group))
	}
	return answer, err
}

// queueRef is the queue that a call is on.
type queueRef struct {
	ID   queue.ID
	Name string
	// Rules is set by the answerer.
	Rules queueconf.StreamRules
}

// queueRef also returns the feature level that the log has reached.
func (a *answerer) queueRef(id queue.ID) (q queueRef, level cluster.Level, err error) {
	var extent queue.Summary
	found := false
	err = a.partition.Inspect(func(state *queue.State) {
		extent, found = state.Extent(id)
		level = state.Level()
	})
	if err == nil && !found {
		err = queue.ErrNoQueue
	}
	return queueRef{id, extent.Name, extent.StreamRules}, level, err
}

func (a *answerer) answerQueue(ctx context.Context, call Call, q queueRef) (answer Answer, err error) {
	switch call.Op {
	case OpAnnouncedInfo:
		a.frontEnds.announce(ctx)
		err = a.awaitSweep(ctx, call.Queue)
		if err == nil {
			answer.Info, err = a.infoOf(call.Queue, call.Groups)
		}
	case OpInfo:
		answer.Info, err = a.infoOf(call.Queue, call.Groups)
	case OpRead:
		answer.Name = q.Name
		answer.Messages, _, err = a.read(call.Queue, call.Filter, call.MaxBytes)
	case OpDeaths:
		answer.Deaths, err = sumUpDeaths(a.partition, call.Queue)
	case OpPurge:
		err = q.mayPurge()
		if err == nil {
			answer.Count, err = a.commit(ctx, storagemgr.Upkeep, q, queue.PurgeRecord(call.Queue))
		}
	case OpDecideFate:
		answer.Count, err = a.decideFate(ctx, call, q)
	case OpImport:
		err = a.importPage(ctx, call, q)
	case OpCheckWhole:
		err = a.checkWhole(call.Queue)
	default:
		err = refusal.UnknownOperation.Errorf("node %s does not know the operation %.100q; upgrade it", a.node, call.Op)
	}
	return answer, err
}

// commit appends records for a queue, and returns how many messages the last one touched.
func (a *answerer) commit(ctx context.Context, class storagemgr.Class, q queueRef, records ...[]byte) (uint64, error) {
	result, err := a.partition.Commit(ctx, class, records...)
	if err != nil {
		return 0, err
	}
	return result.Number, refusalOf(result, q.Name)
}

func (a *answerer) sizes(ids []queue.ID) (map[queue.ID]Size, error) {
	sizes := map[queue.ID]Size{}
	return sizes, a.partition.Inspect(func(state *queue.State) {
		for _, id := range ids {
			if summary, found := state.Extent(id); found {
				sizes[id] = sizeOf(&summary)
			}
		}
	})
}

func (a *answerer) decideFate(ctx context.Context, call Call, q queueRef) (uint64, error) {
	if call.Fate > queue.Discard {
		return 0, errMalformedCall // no replica could apply the record
	}
	g, err := a.group(call.Queue, call.Group)
	switch {
	case err != nil:
		return 0, err
	case len(call.Seqs) == 0:
		return a.decideAll(ctx, call, q, g.ID)
	}
	return a.commit(ctx, storagemgr.Upkeep, q, queue.FateRecord(call.Queue, g.ID, call.Fate, call.Seqs))
}

func (a *answerer) group(id queue.ID, name string) (g queue.GroupDefinition, err error) {
	ended := a.partition.Inspect(func(state *queue.State) { g, err = state.GroupNamed(id, name) })
	return g, cmp.Or(ended, err)
}

func (a *answerer) importPage(ctx context.Context, call Call, q queueRef) error {
	if err := a.checkPageLevel(&call.Page); err != nil {
		return err
	}
	records, err := call.Page.Records(call.Queue)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(records, importStride) {
		if _, err := a.commit(ctx, storagemgr.Growing, q, some...); err != nil {
			return err
		}
	}
	return nil
}

func (a *answerer) checkWhole(id queue.ID) error {
	var summary queue.Summary
	if err := a.partition.Inspect(func(state *queue.State) { summary, _ = state.Extent(id) }); err != nil {
		return err
	}
	if summary.Restoring && !summary.Whole {
		return refusal.OutOfOrder.Errorf("the last page of queue %q has not been restored", summary.Name)
	}
	return nil
}
