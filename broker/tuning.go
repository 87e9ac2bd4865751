package broker

import (
	"cmp"
	"reflect"
	"time"

	"github.com/holdfast/holdfast/internal/setting"
)

func (c Config) checkTuning() error {
	if err := cmp.Or(checkRanges(setting.LedgerTuning, c.LedgerTuning), checkRanges(setting.StorageTuning, c.StorageTuning)); err != nil {
		return err
	}
	if err := c.LedgerTuning.Validate(); err != nil {
		return setting.Errorf("%s: %w", setting.LedgerTuning, err)
	}
	return nil
}

// checkRanges refuses a negative field, and a duration so short that its unit must
// have been left out.
func checkRanges[Tuning any](name setting.Field, tuning Tuning) error {
	for field, value := range reflect.ValueOf(tuning).Fields() {
		switch {
		case !value.CanInt() || value.Int() == 0:
		case value.Int() < 0:
			return setting.Errorf("%s.%s is %v, and cannot be negative; 0 is the default", name, field.Name, value)
		case field.Type == reflect.TypeFor[time.Duration]() && time.Duration(value.Int()) < time.Millisecond:
			return setting.Errorf("%s.%s is %v, and must be at least 1ms; 0 is the default", name, field.Name, value)
		}
	}
	return nil
}
