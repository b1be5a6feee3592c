package convert

func accelerate(portable kernelSet) kernelSet { return portable }
