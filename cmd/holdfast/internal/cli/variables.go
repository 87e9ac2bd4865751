package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// applyVariables gives each flag of the connection that is not on the command line the value of
// its variable: HOLDFAST_TLS_CA for --tls-ca. An empty variable counts as unset.
func applyVariables(flags *pflag.FlagSet, getenv func(string) string) error {
	names := []string{"server", "prefix", "inbox-prefix", "timeout", "tls-ca", "tls-cert", "tls-key", "tls-first"}
	// A flag for one way to log in overrides the variables of the other ways too.
	logins := [][]string{{"creds"}, {"nkey"}, {"token-file"}, {"user", "password-file"}}
	chosen := slices.ContainsFunc(slices.Concat(logins...), flags.Changed)
	for _, login := range logins {
		if !chosen || slices.ContainsFunc(login, flags.Changed) {
			names = append(names, login...)
		}
	}
	for _, name := range names {
		variable := "HOLDFAST_" + variableName(name)
		text := strings.TrimSpace(getenv(variable))
		if text == "" || flags.Changed(name) {
			continue
		}
		if err := setFromVariable(flags.Lookup(name), text); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// setFromVariable reads text as a node does. No shell may have expanded it.
func setFromVariable(flag *pflag.Flag, text string) error {
	switch kind, _ := pflag.UnquoteUsage(flag); {
	case flag.Value.Type() == "bool":
		word := strings.ToLower(text)
		on := slices.Contains([]string{"true", "yes", "on", "1"}, word)
		if !on && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			return fmt.Errorf("give true or false, not %.40q", text)
		}
		text = fmt.Sprint(on)
	case kind == "file" && strings.HasPrefix(text, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		text = filepath.Join(home, text[1:])
	}
	return flag.Value.Set(text)
}
