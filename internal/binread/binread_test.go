package binread

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFieldsAreReadInOrder(t *testing.T) {
	r := Reader{Rest: []byte{7, 0x81, 1, 3, 2, 'h', 'i', 1, 0, 0, 0, 0, 0, 0, 0}}
	require.Equal(t, []any{byte(7), uint64(129), int64(-2), []byte("hi"), uint64(1)}, []any{r.Byte(), r.Uvarint(), r.Varint(), r.Field(), r.Fixed()})
	require.False(t, r.More() || r.Failed)
}

func TestAfterABadFieldEveryReadGivesZero(t *testing.T) {
	for name, read := range map[string]func(*Reader){
		"a field longer than the input": func(r *Reader) { r.Field() },
		"a number past its limit":       func(r *Reader) { r.UpTo(2) },
		"a short fixed number":          func(r *Reader) { r.Fixed() },
	} {
		r := Reader{Rest: []byte{3, 1, 1}}
		read(&r)
		require.True(t, r.Failed, name)
		require.Zero(t, r.Byte(), name)
	}
}
