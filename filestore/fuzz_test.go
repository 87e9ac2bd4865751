package filestore

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

// resealFrames puts right the checksums of frames that lie back to back, so that
// the fuzzer gets past them.
func resealFrames(b []byte, salt uint32) {
	for len(b) >= frameHeaderSize && Frame(b).size() <= len(b) {
		size := Frame(b).size()
		le.PutUint32(b[8:], checksum(b[frameHeaderSize:size]))
		le.PutUint32(b, checksum(b[4:frameHeaderSize])^salt)
		b = b[size:]
	}
}

// resealBlock does the same for the block that b starts with.
func resealBlock(b []byte) {
	if len(b) < blockHeaderSize {
		return
	}
	if end := blockHeaderSize + int(le.Uint32(b[12:])); end+checksumSize <= len(b) {
		le.PutUint32(b[end:], checksum(b[:end]))
	}
}

func FuzzParseFrames(f *testing.F) {
	f.Add([]byte(slices.Concat(model{}.with(1).with(1, 5, 0, 20).with(2, 9).frames...)), true)
	f.Fuzz(func(t *testing.T, b []byte, reseal bool) {
		b = bytes.Clone(b)
		if reseal {
			resealFrames(b, 0)
		}
		frames, err := ParseFrames(b)
		if err != nil {
			return
		}
		require.True(t, bytes.Equal(b, slices.Concat(frames...)))
		for _, frame := range frames {
			require.Positive(t, frame.Position().Compare(frame.Previous()))
			for offset, data := range frame.Records() {
				require.LessOrEqual(t, frameHeaderSize+int(offset)+recordOverhead+len(data), len(frame))
			}
		}
	})
}

func FuzzSegmentName(f *testing.F) {
	f.Add((&segment{first: 12, salt: 0xabc}).name())
	f.Fuzz(func(t *testing.T, name string) {
		if s, ok := parseSegmentName(name); ok {
			require.Equal(t, name, s.name())
			require.NotZero(t, s.first)
		}
	})
}

// smallStore returns a closed store of two leases and a checkpoint.
func smallStore(f *testing.F) *rig {
	written := blankRig(f, vfs.NewMem(1), 1)
	written.options.SegmentSize = 256
	written.open()
	for range 2 {
		written.newLease()
		written.append(40, 0, 30)
	}
	written.checkpoint(3, 2)
	written.close()
	return written
}

// fuzzFile replaces one file of a small store. Whatever it holds, the store is
// refused by name or opens, and then can be read, scrubbed and written to.
func fuzzFile(f *testing.F, part string, reseal func(r *rig, b []byte)) {
	written := smallStore(f)
	path := slices.Max(written.paths(part))
	f.Add([]byte(written.contents()[path]), true)

	f.Fuzz(func(t *testing.T, b []byte, sealed bool) {
		r := blankRig(t, written.mem.Clone(1), 2)
		b = bytes.Clone(b)
		if sealed {
			reseal(written, b)
		}
		require.NoError(t, vfs.WriteFile(r.mem, path, b))
		_, verifyErr := Verify(r.mem, testDir, nil)
		store, _, err := Open(r.options)
		if errors.Is(err, errFormat) || errors.Is(err, errForeign) {
			return
		}
		require.NoError(t, errors.Join(verifyErr, err))
		r.store = store
		state := store.State()
		require.True(t, state.History.Valid())
		r.scrub()
		for index := state.First; index <= min(state.History.Last.Index, state.First+20); index++ {
			if _, err := store.ReadFrames(Span{index, index}, 0); err != nil {
				require.ErrorAs(t, err, new(*Damage))
			}
		}
		r.lease = state.History.Last.Lease + 1
		if r.lease != 0 && state.History.Last.Index < maxIndex {
			frame := new(Batch).Seal(r.lease, state.History.Last)
			r.heal(func(h *Healer) { require.NoError(t, h.Append([]Frame{frame})) })
			r.reopen()
			require.Equal(t, frame.Position(), r.store.State().History.Last)
		}
	})
}

func FuzzIdentity(f *testing.F) {
	fuzzFile(f, identityName, func(_ *rig, b []byte) { resealBlock(b) })
}

func FuzzMark(f *testing.F) {
	fuzzFile(f, markName, func(_ *rig, b []byte) {
		resealBlock(b)
		resealBlock(b[min(len(b), sealed.SlotSpacing):])
	})
}

func FuzzCheckpoint(f *testing.F) {
	fuzzFile(f, checkpointName, func(_ *rig, b []byte) { resealCheckpoint(b) })
}

func resealCheckpoint(b []byte) {
	resealBlock(b)
	if len(b) < blockHeaderSize {
		return
	}
	if start, end := blockHeaderSize+int(le.Uint32(b[12:]))+checksumSize, len(b)-checksumSize; start <= end {
		le.PutUint32(b[end:], checksum(b[start:end]))
	}
}

func FuzzSegment(f *testing.F) {
	fuzzFile(f, ".segment", func(r *rig, b []byte) {
		resealBlock(b)
		resealFrames(b[min(len(b), framesOffset):], r.store.current.Load().tail().salt)
	})
}

// FuzzSalvage replaces a segment whose frames were all synced.
func FuzzSalvage(f *testing.F) {
	written := smallStore(f)
	path, _ := written.locate(2)
	whole := []byte(written.contents()[path])
	f.Add(whole)
	f.Add(slices.Concat(whole[:120], make([]byte, 50), whole[170:]))
	f.Fuzz(func(t *testing.T, b []byte) {
		r := blankRig(t, written.mem.Clone(1), 2)
		require.NoError(t, vfs.WriteFile(r.mem, path, b))
		if err := Salvage(r.options); !errors.Is(err, errFormat) {
			require.NoError(t, err)
			verdict, err := Verify(r.mem, testDir, nil)
			require.NoError(t, err)
			require.Empty(t, verdict.Holes)
		}
	})
}

// FuzzSnapshot offers a store any checkpoint file and any frames. It installs them
// or keeps what it had, and either way opens again intact.
func FuzzSnapshot(f *testing.F) {
	written := smallStore(f)
	within := written.model.through(6)
	within.checkpoint, within.needed = within.last(), 4
	for _, theirs := range []model{within, written.model.ahead(5, 3, 1, 6)} {
		peer := peerWith(f, theirs)
		f.Add([]byte(peer.contents()[peer.path(checkpointName)]), []byte(slices.Concat(theirs.frames[theirs.needed-1:]...)))
	}

	f.Fuzz(func(t *testing.T, file, log []byte) {
		file, log = bytes.Clone(file), bytes.Clone(log)
		resealCheckpoint(file)
		resealFrames(log, 0)
		r := blankRig(t, written.mem.Clone(1), 2)
		r.open()
		staging, err := r.store.Stage()
		require.NoError(t, err)
		require.NoError(t, staging.AppendCheckpoint(file))
		// The sender's manifest says whatever its file does.
		header, _ := verifyCheckpoint(r.mem, staging.checkpointPath())
		want := header.history.Last
		if staging.VerifyCheckpoint(Manifest{History: header.history, Needed: header.needed}) == nil {
			frames, _ := ParseFrames(log)
			if err := staging.AppendFrames(frames); err != nil {
				require.ErrorIs(t, err, ErrOutOfOrder)
			}
		}
		r.lease = 3
		r.heal(func(h *Healer) { err = h.Install(staging) })
		if errors.Is(err, ErrOutOfOrder) {
			want = written.model.checkpoint
		} else {
			require.NoError(t, err)
		}
		r.reopen()
		require.False(t, r.recovery.Renewed)
		require.Equal(t, want, r.store.State().Checkpoint)
	})
}
