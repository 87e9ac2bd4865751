package natsapi

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// maxPages is how many pages of messages a node makes at once. The next waits.
const maxPages = 16

var errTooManyPages = wire.Errorf(wire.CodeBusy, "too many pages of messages are being read; try again")

// limitPages bounds the memory of the operations whose small requests get replies as large as
// max_payload. They take turns, and only while the outbox has room.
func limitPages(operations map[wire.Op]operation, replies *outbox) {
	places := make(chan struct{}, maxPages)
	for _, name := range []wire.Op{wire.OpQueuePeek, wire.OpDeadList, wire.OpBackupRead, wire.OpQueueReplay, wire.OpQueueSubjects, wire.OpMessageGet, wire.OpScheduleList} {
		op := operations[name]
		handle := op.handle
		op.handle = func(ctx context.Context, r adminRequest) ([]byte, error) {
			select {
			case places <- struct{}{}:
				r.endTurn = sync.OnceFunc(func() { <-places })
				defer r.endTurn()
			case <-ctx.Done():
				return nil, errTooManyPages
			}
			for replies.size() > outboxRoom {
				select {
				case <-time.After(valvePoll):
				case <-ctx.Done():
					return nil, errTooManyPages
				}
			}
			return handle(ctx, r)
		}
		operations[name] = op
	}
}
