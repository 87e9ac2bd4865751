package journal

import (
	"hash/crc32"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	logPath  = nodeDir + "/ledger/log-00000002"
	markPath = nodeDir + "/ledger/mark"
	slotSize = sealed.HeaderSize + slotBodySize + sealed.ChecksumSize
)

func written(t testing.TB) (r *rig, log, mark []byte) {
	r = newRig(t, vfs.NewMem(1))
	earlyLife(r)
	require.NoError(t, r.err)
	log, err := vfs.ReadFile(r.mem, logPath, maxLog)
	require.NoError(t, err)
	mark, err = vfs.ReadFile(r.mem, markPath, maxMark)
	require.NoError(t, err)
	return r, log, mark
}

func TestAnyFlippedByteOrShorteningOfTheLogIsALoss(t *testing.T) {
	r, log, _ := written(t)
	for offset := range int64(len(log)) {
		flipped, short := r.fork(0), r.fork(0)
		require.NoError(t, flipped.mem.FlipBit(logPath, offset, 0))
		require.NoError(t, short.mem.CutShort(logPath, offset))
		for _, fork := range []*rig{flipped, short} {
			found, err := fork.read()
			require.NoError(t, err)
			require.True(t, found.Lost, "offset %d", offset)
			_, err = found.Open(fork.mem)
			require.ErrorContains(t, err, logPath)
		}
	}
}

func TestOneDamagedSlotIsRepairedUnlessTheLogIsDamagedToo(t *testing.T) {
	r, log, _ := written(t)
	for offset := range int64(2 * slotSize) {
		fork := r.fork(0)
		require.NoError(t, fork.mem.FlipBit(markPath, offset/slotSize*sealed.SlotSpacing+offset%slotSize, 0))
		worse := fork.fork(0)

		found, err := fork.read()
		require.NoError(t, err)
		require.Len(t, found.Damage, 1)
		j, err := found.Open(fork.mem)
		require.NoError(t, err)
		require.Greater(t, j.Opened(), r.serial)
		require.NoError(t, j.Close())
		fork.audit()

		require.NoError(t, worse.mem.FlipBit(logPath, int64(len(log)-1), 0))
		found, err = worse.read()
		require.NoError(t, err)
		require.True(t, found.Lost)
	}
}

func TestLaterFormatIsRefusedAndNotTakenForDamage(t *testing.T) {
	r, log, mark := written(t)
	for _, file := range []struct {
		path string
		data []byte
		size int
	}{{logPath, log, headerSize}, {markPath, mark, slotSize}} {
		le.PutUint32(file.data[len(logBlock.Magic):], uint32(cluster.NewestLevel+1))
		le.PutUint32(file.data[file.size-4:], crc32.Checksum(file.data[:file.size-4], sealed.Castagnoli))
		fork := r.fork(0)
		require.NoError(t, vfs.WriteFile(fork.mem, file.path, file.data))
		_, err := fork.read()
		require.ErrorIs(t, err, ErrFormat)
	}
}

func TestOnlyTheNewestJournalsThatWereSetAsideAreKept(t *testing.T) {
	r := newRig(t, vfs.NewMem(1))
	for range 12 {
		r.replace(Identity{Node: "n1"})
	}
	aside, err := r.folder.Aside()
	require.NoError(t, err)
	require.Equal(t, []string{nodeDir + "/ledger.old-11", nodeDir + "/ledger.old-10", nodeDir + "/ledger.old-9"}, aside)
}

func TestStartingOverAgainAndAgainKeepsTheJournalWithASnapshot(t *testing.T) {
	r, _, _ := written(t)
	before, err := r.folder.Aside()
	require.NoError(t, err)
	for range 12 {
		r.replace(Identity{Node: "n1"})
	}
	aside, err := r.folder.Aside()
	require.NoError(t, err)
	require.Len(t, aside, keepAside)
	require.Contains(t, aside, r.folder.asidePath(len(before)+1))
}

func TestAnUnreadableSlotIsRepairedAndAnUnreadableLogIsALoss(t *testing.T) {
	r, _, _ := written(t)
	for _, slot := range []int64{0, sealed.SlotSpacing} {
		fork := r.fork(0)
		require.NoError(t, fork.mem.MakeUnreadableForGood(markPath, slot, 1))
		found, err := fork.read()
		require.NoError(t, err)
		j, err := found.Open(fork.mem)
		require.NoError(t, err)
		require.NoError(t, j.Close())
		require.Empty(t, fork.audit().Damage)
	}
	require.NoError(t, r.mem.MakeUnreadableForGood(logPath, 0, 1))
	found, err := r.read()
	require.NoError(t, err)
	require.True(t, found.Lost)
	r.replace(Identity{Node: "n1"})
	require.NoError(t, r.err)
}

// readsSoundly requires that files of any content are lost, or else open and stay as they were read.
func readsSoundly(t *testing.T, log, mark []byte) {
	r := newRig(t, vfs.NewMem(1))
	require.NoError(t, vfs.MkdirAll(r.mem, nodeDir+"/ledger"))
	require.NoError(t, vfs.WriteFile(r.mem, logPath, log))
	require.NoError(t, vfs.WriteFile(r.mem, markPath, mark))
	found, err := r.read()
	if err != nil {
		require.ErrorIs(t, err, ErrFormat)
		return
	}
	require.Len(t, found.Offsets, len(found.Entries))
	for i, e := range found.Entries {
		require.Equal(t, found.Snapshot.Index+1+uint64(i), e.GetIndex())
	}
	if found.Lost {
		require.NotEmpty(t, found.Damage)
		return
	}
	require.LessOrEqual(t, found.HardState.Commit-found.Snapshot.Index, uint64(len(found.Entries)))
	j, err := found.Open(r.mem)
	require.NoError(t, err)
	require.NoError(t, j.Close())
	r.acknowledge(found.Contents)
	r.audit()
}

func FuzzFiles(f *testing.F) {
	_, log, mark := written(f)
	f.Add(log, mark)
	f.Add(append(log[:headerSize:headerSize], 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0), mark[:slotSize])
	f.Fuzz(readsSoundly)
}

// FuzzRecords gets past the checksums, which FuzzFiles seldom does.
func FuzzRecords(f *testing.F) {
	body := func(m proto.Message) []byte {
		data, err := proto.Marshal(m)
		require.NoError(f, err)
		return data
	}
	entries := []*cslpb.Entry{{Term: 1}, {Term: 1, Reconfigures: true, Data: []byte("change")}}
	f.Add(body(&cslpb.Identity{Node: "n1", RaftId: 1}), body(&cslpb.Snapshot{Index: 4, Term: 1, State: []byte("state")}),
		body(&cslpb.Save{Term: 1, Commit: 4, FirstIndex: 5, Entries: entries}), body(&cslpb.Save{Term: 2, Commit: 5, FirstIndex: 6, Entries: entries}))
	f.Fuzz(func(t *testing.T, identity, snapshot, first, second []byte) {
		log, e := logBlock.Seal(1, nil), end{length: headerSize}
		for _, body := range [][]byte{identity, snapshot, first, second} {
			framed := append(le.AppendUint64(nil, uint64(len(body))), body...)
			e.pass(framed)
			le.PutUint32(framed[4:], e.chain)
			log = append(log, framed...)
		}
		readsSoundly(t, log, mark{level: cluster.Level1, serial: 2, generation: 2, end: e}.encode())
	})
}

// FuzzMark seals whatever it is given, so that any serial, generation and length are tried.
func FuzzMark(f *testing.F) {
	_, log, slots := written(f)
	f.Add(slots[sealed.HeaderSize : slotSize-4])
	f.Add(mark{level: cluster.Level1, serial: 1, generation: 2, end: end{length: -1}}.encode()[sealed.HeaderSize : slotSize-4])
	f.Fuzz(func(t *testing.T, body []byte) { readsSoundly(t, log, markBlock.Seal(1, body)) })
}

func TestADiskThatIsOutOfServiceForAWhileIsNoLoss(t *testing.T) {
	r, _, _ := written(t)
	for _, path := range []string{markPath, logPath} {
		for length := 1; length <= 6; length++ {
			fork, left := r.fork(0), -1
			fork.hook = func(op vfs.Op) error {
				if left < 0 && op.Kind == vfs.OpRead && op.Path == path {
					left = length
				}
				if left <= 0 {
					return nil
				}
				left--
				return syscall.EIO
			}
			found, err := fork.folder.ReadChecked(filepath.Dir(path))
			if err != nil {
				require.ErrorIs(t, err, syscall.EIO)
				continue
			}
			require.Empty(t, found.Damage, "%s, %d operations", path, length)
		}
	}
	require.NoError(t, r.mem.MakeUnreadableForGood(logPath, 0, 1))
	found, err := r.folder.ReadChecked(filepath.Dir(logPath))
	require.NoError(t, err)
	require.True(t, found.Lost)
}
