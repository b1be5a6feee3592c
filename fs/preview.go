package fs

// Preview returns what a pack would warn of if it began now, or what would prevent it.
func (v *Volume) Preview() (warnings []string, err error) {
	plan, err := v.prepare(Request{})
	if err != nil {
		return nil, err
	}
	return plan.Report.Warnings, plan.CheckSpace()
}
