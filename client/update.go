package client

import (
	"reflect"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// defaultSettings has the cluster's defaults that are not zero. An update has no way to
// ask for a default, so it must name the value.
func defaultSettings() wire.Settings {
	return Settings{DedupWindow: 2 * time.Minute, Policy: Policy{AckWait: 30 * time.Second, MaxUnconfirmed: 10_000}}.encode()
}

// changes gives only the settings that differ, so that an update leaves alone
// what somebody else changes at the same time.
func changes(before, after wire.Settings) (changed wire.Settings) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire.Settings]()) {
		if field.Type.Kind() != reflect.Pointer {
			continue
		}
		if value := valueOrDefault(after, field); !reflect.DeepEqual(value.Interface(), valueOrDefault(before, field).Interface()) {
			reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index).Set(value)
		}
	}
	return changed
}

// valueOrDefault returns one of the pointers in settings, or if that is nil a pointer to its default.
func valueOrDefault(settings wire.Settings, field reflect.StructField) reflect.Value {
	for _, source := range []wire.Settings{settings, defaultSettings()} {
		if pointer := reflect.ValueOf(source).FieldByIndex(field.Index); !pointer.IsNil() {
			return pointer
		}
	}
	zero := reflect.New(field.Type.Elem())
	if list := zero.Elem(); list.Kind() == reflect.Slice {
		list.Set(reflect.MakeSlice(list.Type(), 0, 0)) // a nil list would be sent as null, which means "unchanged"
	}
	return zero
}
