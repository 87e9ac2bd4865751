package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/natsauth"
)

func sessionFrom(t *testing.T, line string, variables map[string]string) (*session, error) {
	s, flags := &session{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	s.register(flags)
	require.NoError(t, flags.Parse(strings.Fields(line)))
	return s, applyVariables(flags, func(name string) string { return variables[name] })
}

func TestFlagsOverrideVariables(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	variables := map[string]string{
		"HOLDFAST_USER": "me", "HOLDFAST_PASSWORD_FILE": "~/password", "HOLDFAST_TLS_CA": " ca.pem\n", "HOLDFAST_TLS_FIRST": "Yes",
		"HOLDFAST_TIMEOUT": "3s", "HOLDFAST_INBOX_PREFIX": "_INBOX.me", "HOLDFAST_PREFIX": "", "HOLDFAST_JSON": "true",
	}
	for line, want := range map[string]natsauth.Flags{
		"":                            {User: "me", PasswordFile: "/home/me/password", CA: "ca.pem", TLSFirst: true},
		"--user you":                  {User: "you", PasswordFile: "/home/me/password", CA: "ca.pem", TLSFirst: true},
		"--token-file token":          {TokenFile: "token", CA: "ca.pem", TLSFirst: true},
		"--tls-ca= --tls-first=false": {User: "me", PasswordFile: "/home/me/password"},
	} {
		s, err := sessionFrom(t, line, variables)
		require.NoError(t, err)
		require.Equal(t, &session{prefix: "hf", inboxPrefix: "_INBOX.me", timeout: 3 * time.Second, credentials: want}, s, line)
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for _, name := range []string{"HOLDFAST_TIMEOUT", "HOLDFAST_TLS_FIRST"} {
		_, err := sessionFrom(t, "", map[string]string{name: "perhaps"})
		require.ErrorContains(t, err, name)
	}
}
