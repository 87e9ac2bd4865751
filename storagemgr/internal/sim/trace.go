package sim

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// summary describes a message or a task in one line, with no bytes and no pointers.
func summary(v any) string {
	var fields string
	switch v := v.(type) {
	case fsm.Live:
		fields = fmt.Sprintf("next %d first %d commit %d %s", v.Next, v.First, v.Commit, span(v.Frames))
	case fsm.Supply:
		fields = fmt.Sprintf("purpose %d from %d first %d %s", v.Purpose, v.From, v.First, span(v.Frames))
	case fsm.SnapshotChunk:
		fields = fmt.Sprintf("%d %+v %d bytes at %d", v.ID, v.Manifest, len(v.Data), v.Offset)
	case *fsm.Write:
		fields = span(v.Frames)
	case *fsm.Heal:
		fields = fmt.Sprintf("cut %t %s", v.Cut, span(v.Frames))
	case *fsm.Repair:
		fields = span(v.Frames)
	case *fsm.Apply:
		fields = fmt.Sprintf("%s damaged %d", span(v.Frames), v.Damaged)
	case *fsm.Read:
		fields = fmt.Sprintf("%v %s damaged %d", v.Span, span(v.Frames), v.Damaged)
	case *fsm.Capture:
		fields = fmt.Sprintf("%v needs %d", v.Position, v.Needed)
	case *fsm.Checkpoint:
		fields = fmt.Sprintf("%v no room %t", v.Capture.Position, v.NoRoom)
	case *fsm.ReadChunk:
		fields = fmt.Sprintf("%d %d bytes at %d", v.ID, len(v.Data), v.Offset)
	case *fsm.Stage:
		fields = fmt.Sprintf("%d %d bytes %s rejected %t", v.ID, len(v.Chunk), span(v.Frames), v.Rejected)
	default:
		fields = strings.TrimPrefix(fmt.Sprintf("%+v", v), "&")
	}
	_, kind, _ := strings.Cut(fmt.Sprintf("%T", v), ".")
	return kind + " " + fields
}

func span(frames []filestore.Frame) string {
	if len(frames) == 0 {
		return "[]"
	}
	return fmt.Sprintf("[%v..%v]", frames[0].Position(), frames[len(frames)-1].Position())
}
