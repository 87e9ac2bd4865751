package natsauth

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestPasswordIsReadAsAnEditorSavesIt(t *testing.T) {
	options, err := Flags{User: "u", PasswordFile: file(t, "\ufeffpass word\r\n")}.Options()
	require.NoError(t, err)
	var applied nats.Options
	require.NoError(t, options[0](&applied))
	require.Equal(t, "pass word", applied.Password)
}

func TestUnusableFilesAreNamedAndNotShown(t *testing.T) {
	junk := file(t, "hunter2\nhunter2")
	for want, flags := range map[string]Flags{
		"--tls-key go together":       {Cert: junk},
		"--password-file go together": {User: "u"},
		"--token-file":                {TokenFile: junk},
		"--nkey":                      {NKey: junk},
		"--tls-ca":                    {CA: junk},
		"--creds":                     {Creds: junk + ".missing"},
	} {
		_, err := flags.Options()
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
