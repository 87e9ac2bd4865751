package natsapi

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestPagesAreMadeAFewAtATimeAndOnlyWhileRepliesLeave(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		finish, replies := make(chan struct{}), newOutbox(nil, nil)
		operations := map[wire.Op]operation{wire.OpQueuePeek: {handle: func(context.Context, adminRequest) ([]byte, error) {
			begun.Add(1)
			<-finish
			return nil, nil
		}}}
		limitPages(operations, replies)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		errs := make(chan error, maxPages+1)
		for range cap(errs) {
			go func() {
				_, err := operations[wire.OpQueuePeek].handle(ctx, adminRequest{})
				errs <- err
			}()
		}
		synctest.Wait()
		require.EqualValues(t, maxPages, begun.Load())

		replies.add("_INBOX.a", "", make([]byte, outboxRoom))
		close(finish)
		for range maxPages {
			require.NoError(t, <-errs)
		}
		require.ErrorIs(t, <-errs, wire.CodeBusy)
		require.EqualValues(t, maxPages, begun.Load())
	})
}
