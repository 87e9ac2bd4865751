package setting

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnErrorIsWordedForEachReader(t *testing.T) {
	flags := map[Field]string{Dir: "--dir", Insecure: "--insecure"}
	inner := Errorf("%q: %w; %s, %s", "Config.Dir", fs.ErrExist, Set(Insecure), Either{Go: "in Go", Command: "in a shell"})
	other := fmt.Errorf("%w and %w", fs.ErrClosed, fs.ErrInvalid)
	err := errors.Join(Errorf("%s and %s: %w", Dir, Metrics, inner), other)
	require.EqualError(t, err, `Config.Dir and Config.Metrics: "Config.Dir": file already exists; set Config.Insecure, in Go`+"\n"+other.Error())

	worded := ForCommand(err, flags)
	require.EqualError(t, worded, `--dir and Config.Metrics: "Config.Dir": file already exists; pass --insecure, in a shell`+"\n"+other.Error())
	for _, cause := range []error{fs.ErrExist, fs.ErrClosed} {
		require.ErrorIs(t, err, cause)
		require.ErrorIs(t, worded, cause)
	}
	require.NoError(t, ForCommand(nil, flags))
}
