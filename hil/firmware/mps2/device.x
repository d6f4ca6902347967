/* No interrupt is ever enabled, so none has a handler to name here. */
