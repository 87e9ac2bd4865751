package client

import (
	"reflect"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// changes gives only the settings that differ, so that an update leaves alone
// what somebody else changes at the same time.
func changes(before, after wire.Settings) (changed wire.Settings) {
	old, updated := reflect.ValueOf(withDefaults(before)), reflect.ValueOf(withDefaults(after))
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire.Settings]()) {
		if field.Type.Kind() != reflect.Pointer {
			continue
		}
		if value := updated.FieldByIndex(field.Index); !reflect.DeepEqual(value.Interface(), old.FieldByIndex(field.Index).Interface()) {
			reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index).Set(value)
		}
	}
	return changed
}

// withDefaults fills in what is not given, because an update has no way to ask for a default.
func withDefaults(settings wire.Settings) wire.Settings {
	return wire.SettingsOf(settings.Conf().Over(queueconf.Defaults()))
}
