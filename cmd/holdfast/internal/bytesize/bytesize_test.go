package bytesize

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "4096": 4096, "010": 10, "12 B": 12, "10GB": 10e9, "10 GiB": 10 << 30, " 10\u00a0gib ": 10 << 30, "1.5Mi": 3 << 19, "2k": 2000,
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "GB", "-1", "1.5", "1,5 GB", "10 GX", "1iB", "99999 PiB"} {
		_, err := Parse(text)
		require.Error(t, err, text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := Parse(text); err == nil {
			again, err := Parse(size.String())
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}
