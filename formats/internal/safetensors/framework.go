package safetensors

import "ztfs/formats/model"

// frameworkKey says whose tensors a file holds. accelerate and transformers 4 refuse
// a file that has other metadata and lacks it, so ztfs adds it, and hides it on reading.
const frameworkKey = "format"

// asRead is the Origin.Native of one file.
type asRead struct{ hadMetadata, hadFramework bool }

func nativeOf(stored model.Metadata) asRead {
	_, hadFramework := stored.Find(frameworkKey)
	return asRead{hadMetadata: len(stored) > 0, hadFramework: hadFramework}
}

// capacityFor leaves the key out only where the file was read without it and is no worse off than it was.
func capacityFor(c *model.Container) model.Capacity {
	capacity := model.Capacity{Hold: model.HoldStrings}
	before, wasRead := c.Origin.Native.(asRead)
	if !wasRead || before.hadFramework || !before.hadMetadata && len(c.Metadata) > 0 {
		capacity.Defaults = model.Metadata{{Key: frameworkKey, Value: "pt"}}
	}
	return capacity
}
