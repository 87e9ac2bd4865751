package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

func at(t *testing.T, text string) queue.Instant {
	parsed, err := time.Parse(time.RFC3339Nano, text)
	require.NoError(t, err)
	return queue.At(parsed)
}

func TestFirstFirings(t *testing.T) {
	made := at(t, "2030-03-29T12:00:00.4Z") // a Friday, two days before Europe's clocks go forward
	for _, c := range []struct{ spec, zone, want string }{
		{"@at 2031-01-01T00:00:00+01:00", "", "2030-12-31T23:00:00Z"},
		{"@at 2020-01-01T00:00:00Z", "", "2020-01-01T00:00:00Z"},
		{"@every 90s", "", "2030-03-29T12:01:30Z"},
		{"@daily", "", "2030-03-30T00:00:00Z"},
		{"@daily", "Asia/Tokyo", "2030-03-29T15:00:00Z"},
		{"* * * * * *", "", "2030-03-29T12:00:01Z"},
		{"30 3 * * *", "Europe/Paris", "2030-03-30T02:30:00Z"},
		{"0 0 9 * * mon", "Europe/Paris", "2030-04-01T07:00:00Z"},
		{"0 0 15 * sat", "", "2030-03-30T00:00:00Z"},            // either kind of day will do
		{"30 2 31 3 *", "Europe/Paris", "2030-03-31T01:30:00Z"}, // there is no 02:30 on that day
	} {
		timing, err := Parse(c.spec, c.zone)
		require.NoError(t, err, c.spec)
		require.Equal(t, at(t, c.want).Time(), timing.First(made).Time(), c.spec)
	}
	never, err := Parse("0 0 30 2 *", "")
	require.NoError(t, err)
	require.Equal(t, queue.Never, never.First(made))
}

func TestOneFiringStandsForThoseMissed(t *testing.T) {
	due := at(t, "2030-01-01T00:00:00Z")
	for spec, want := range map[string][2]string{
		"@every 1h": {"2030-01-01T01:00:00Z", "2030-01-03T01:20:00Z"},
		"0 * * * *": {"2030-01-01T01:00:00Z", "2030-01-03T01:00:00Z"},
	} {
		timing, err := Parse(spec, "")
		require.NoError(t, err)
		require.Equal(t, at(t, want[0]), timing.Next(due, due.Add(time.Minute)), spec)
		require.Equal(t, at(t, want[1]), timing.Next(due, at(t, "2030-01-03T00:20:00Z")), spec)
	}
}

func TestTheHourThatIsRepeatedFiresOnlyLinesForEveryHour(t *testing.T) {
	due := at(t, "2030-10-27T00:30:00Z") // the first 02:30 in Paris
	for spec, want := range map[string]string{"30 2 * * *": "2030-10-28T01:30:00Z", "30 * * * *": "2030-10-27T01:30:00Z"} {
		timing, err := Parse(spec, "Europe/Paris")
		require.NoError(t, err)
		require.Equal(t, at(t, want).Time(), timing.Next(due, due).Time(), spec)
	}
}

func TestBadTimingsAreRefusedWithTheReason(t *testing.T) {
	for _, c := range []struct{ spec, zone, reason string }{
		{"", "", "0 fields"},
		{"* * *", "", "3 fields"},
		{"61 * * * *", "", "61"},
		{"@sometimes", "", "not a cron line"},
		{"@triggered", "", "not a cron line"},
		{"TZ=UTC * * * * *", "", "given apart"},
		{"@every 10ms", "", "at least 1s"},
		{"@every often", "", "not a duration"},
		{"@at noon", "", "RFC 3339"},
		{"@every 1m", "UTC", "takes no time zone"},
		{"@daily", "Mars/Olympus", "not a time zone"},
		{"@daily", "Local", "not a time zone"},
	} {
		_, err := Parse(c.spec, c.zone)
		require.ErrorContains(t, err, c.reason, c.spec)
	}
}

func FuzzParse(f *testing.F) {
	for _, spec := range []string{"@at 2030-01-01T00:00:00Z", "@every 1m", "@weekly", "*/5 1-3,7 * jan mon-fri", "0 0 0 ? * 7"} {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		if timing, err := Parse(spec, ""); err == nil {
			now := at(t, "2030-01-01T00:00:00.7Z")
			require.Greater(t, timing.Next(min(timing.First(now), now), now), now)
		}
	})
}
