package sealed

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

var kind = Kind{Magic: "HFTEST\n\n", Newest: 2, ErrVersion: errors.New("unknown test format")}

func TestAnyFlippedBitIsDamageAndOnlyASoundBlockHasAnUnknownVersion(t *testing.T) {
	block := kind.Seal(2, []byte("body"))
	version, body, err := kind.Unseal(append(block, "and more"...), 4)
	require.NoError(t, err)
	require.Equal(t, Version(2), version)
	require.Equal(t, "body", string(body))

	for bit := range 8 * len(block) {
		flipped := slices.Clone(block)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, data := range [][]byte{flipped, block[:bit/8]} {
			_, _, err := kind.Unseal(data, 4)
			require.ErrorIs(t, err, ErrDamaged)
		}
	}
	for _, version := range []Version{0, 3} {
		_, _, err := kind.Unseal(kind.Seal(version, nil), 0)
		require.ErrorIs(t, err, kind.ErrVersion)
	}
}

type serial uint64

func (s serial) Serial() uint64 { return uint64(s) }

func TestTheSlotThatWasSyncedLastIsNotWritten(t *testing.T) {
	file, err := vfs.NewMem(1).Create("/mark")
	require.NoError(t, err)
	mark := Mark{File: file}
	write := func(n uint64) { require.NoError(t, mark.Write(kind.Seal(1, binary.LittleEndian.AppendUint64(nil, n)))) }
	read := func() (serial, []int64) {
		newest, damaged, err := ReadMark(func(offset int64) (serial, error) {
			data := make([]byte, 512)
			n, _ := file.ReadAt(data, offset) // a short slot fails its checks
			_, body, err := kind.Unseal(data[:n], 8)
			if err != nil {
				return 0, err
			}
			return serial(binary.LittleEndian.Uint64(body)), nil
		})
		require.NoError(t, err)
		return newest, damaged
	}

	write(1)
	require.NoError(t, mark.Sync())
	write(2)
	write(3)
	newest, damaged := read()
	require.Equal(t, serial(3), newest)
	require.Empty(t, damaged)

	require.NoError(t, mark.Write([]byte("torn")))
	newest, damaged = read()
	require.Equal(t, serial(1), newest)
	require.Equal(t, []int64{SlotSpacing}, damaged)
}
