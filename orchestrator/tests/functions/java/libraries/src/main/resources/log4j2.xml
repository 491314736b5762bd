<Configuration>
  <Appenders>
    <Lambda name="Lambda">
      <PatternLayout pattern="%X{AWSRequestId} %p %m%n"/>
    </Lambda>
  </Appenders>
  <Loggers>
    <Root level="info">
      <AppenderRef ref="Lambda"/>
    </Root>
  </Loggers>
</Configuration>
