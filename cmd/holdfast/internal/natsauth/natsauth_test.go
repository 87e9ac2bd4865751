package natsauth

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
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
	user, password := applied.UserInfo()
	require.Equal(t, []string{"u", "pass word"}, []string{user, password})
}

func TestASecretFollowsItsFileWhileThatIsUsable(t *testing.T) {
	path := file(t, "old")
	options, err := Flags{TokenFile: path}.Options()
	require.NoError(t, err)
	var applied nats.Options
	require.NoError(t, options[0](&applied))
	for _, step := range []struct{ written, want string }{{"", "old"}, {"new\n", "new"}, {"two\nlines", "new"}} {
		require.NoError(t, os.WriteFile(path, []byte(step.written), 0o600))
		require.Equal(t, step.want, applied.TokenHandler())
	}
}

func TestAnNKeyOutlastsItsFile(t *testing.T) {
	key, err := nkeys.CreateUser()
	require.NoError(t, err)
	seed, err := key.Seed()
	require.NoError(t, err)
	path := file(t, string(seed)+"\n")
	options, err := Flags{NKey: path}.Options()
	require.NoError(t, err)
	var applied nats.Options
	require.NoError(t, options[0](&applied))
	require.NoError(t, os.Remove(path))
	signature, err := applied.SignatureCB([]byte("nonce"))
	require.NoError(t, err)
	require.NoError(t, key.Verify([]byte("nonce"), signature))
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
