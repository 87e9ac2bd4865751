package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/wiretest"
)

func TestEverySettingHasAFlagAndIsPrinted(t *testing.T) {
	checkFlags(t, settingsFlags, func(s wire.Settings) string { return describeQueue(wire.QueueInfo{Settings: s}) })
	checkFlags(t, policyFlags, func(p wire.Policy) string {
		return describeGroups(wire.QueueInfo{Groups: []wire.GroupInfo{{Policy: p}}})
	})
}

// checkFlags has each setting printed by its flag, and read back by it.
func checkFlags[T wire.Settings | wire.Policy](t *testing.T, addFlags func(*pflag.FlagSet, *T), describe func(T) string) {
	manual, err := os.ReadFile("../../../../docs/cli.md")
	require.NoError(t, err)
	for name, one := range wiretest.EachSetting[T](t) {
		parts := describeSettings(addFlags, one)
		require.Len(t, parts, 1, "%s needs a flag", name)
		flag, value, _ := strings.Cut(parts[0], " ")
		require.Equal(t, strings.ReplaceAll(name, "_", "-"), flag)
		require.Regexp(t, "(?i)"+flag+" +"+value, describe(one))
		require.Contains(t, string(manual), "`--"+flag+"`")

		var parsed T
		flags := &pflag.FlagSet{}
		addFlags(flags, &parsed)
		require.NoError(t, flags.Parse([]string{"--" + flag, value}))
		require.Equal(t, one, parsed)
	}
}
