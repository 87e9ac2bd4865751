package engine

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
)

// scriptedConfirmer ends each barrier with the next error that it is sent.
type scriptedConfirmer chan error

func (c scriptedConfirmer) Barrier(ctx context.Context) error {
	select {
	case err := <-c:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestHeldAnswersGoInOrderAndOnlyAfterABarrierOfTheirOwn(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		replica := make(scriptedConfirmer)
		b := newBarrier(replica)
		ctx, end := context.WithCancel(t.Context())
		go func() {
			b.run(ctx)
			b.end()
		}()
		var sent []string
		answer := func(name string) {
			b.then(func(err error) {
				if err != nil {
					name += " refused"
				}
				sent = append(sent, name)
			})
			synctest.Wait()
		}
		confirm := func(err error) {
			replica <- err
			synctest.Wait()
		}

		b.noteRequest()
		answer("first")
		b.noteRequest()
		answer("second")
		confirm(storagemgr.ErrNotPrimary)
		require.Empty(t, sent)
		confirm(nil)
		require.Equal(t, []string{"first"}, sent, "the second request came after that barrier began")
		b.pass(b.latest())
		answer("third")
		require.Equal(t, []string{"first", "second", "third"}, sent)

		b.noteRequest()
		answer("fourth")
		end()
		synctest.Wait()
		answer("fifth")
		require.Equal(t, []string{"fourth refused", "fifth refused"}, sent[3:])
	})
}
